"""The `ortdeform` command."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from . import about

app = typer.Typer(
    help="Deformable convolution and deformable RoI pooling for ONNX Runtime.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@contextlib.contextmanager
def _errors_as_one_line() -> Iterator[None]:
    try:
        yield
    except (ImportError, OSError, ValueError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from error


@app.command()
def info() -> None:
    """Say what was built, and what this machine can use."""
    with _errors_as_one_line():
        facts = dataclasses.asdict(about.info())
    for name, value in facts.items():
        text = ", ".join(value) if isinstance(value, tuple) else value
        typer.echo(f"{name.replace('_', ' '):<20}{text or 'none'}")


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="Folder for the model and the picture.")] = Path(
        "demo-output"
    ),
) -> None:
    """Export a trained deformable detector, run it with the plugin, and compare with PyTorch."""
    with _errors_as_one_line():
        from ortdeform_torch.demo.run import run_demo

        run_demo(out)
