"""The `ortdeform` command."""

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from .. import __version__
from ..detection.images import ignore_decoder_warnings
from ..library import is_runtime_error
from .exporting import export
from .images import detect, plot, serve
from .models import bench, check, demo, info, optimize

app = typer.Typer(
    help="Deformable convolution, RoI pooling and attention for ONNX Runtime.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(is_asked_for: bool) -> None:
    if is_asked_for:
        typer.echo(f"ortdeform {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Print the version, and exit."),
    ] = False,
) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows' pipes cannot take every file's name.
        sys.stdout.reconfigure(errors="backslashreplace")


@contextlib.contextmanager
def _errors_as_one_line() -> Iterator[None]:
    ignore_decoder_warnings()
    try:
        yield
    except BrokenPipeError:  # Typer ends quietly, as `| head` expects.
        raise
    except Exception as error:
        is_expected = isinstance(error, ImportError | MemoryError | OSError | ValueError)
        if not (is_expected or is_runtime_error(error)):
            raise
        typer.echo(f"Error: {' '.join(str(error).split()) or 'Out of memory'}", err=True)
        raise typer.Exit(1) from error


for command in (export, demo, info, check, optimize, bench, detect, plot, serve):
    app.command()(_errors_as_one_line()(command))
