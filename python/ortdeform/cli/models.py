"""The commands about the installation and about model files."""

import dataclasses
import os
from pathlib import Path
from typing import Annotated

import typer

from ..bench.command import run_bench
from ..bench.report import print_markdown
from ..checking.command import run_check
from ..graph.optimizing import optimize_file
from ..runtime import about
from ..runtime.providers import providers_for
from . import options

_DEFAULT_THREADS = min(os.cpu_count() or 1, 8)


def info() -> None:
    """Say what was built, and what this machine can use."""
    _print_info(about.info())


def check(device: options.Device = 0) -> None:
    """Compare every kernel with a reference on this machine, and print what a bug report needs."""
    _print_info(facts := about.info(device))
    if not run_check(facts, device):
        raise typer.Exit(1)


def _print_info(facts: about.Info) -> None:
    for name, value in dataclasses.asdict(facts).items():
        text = ", ".join(value) if isinstance(value, tuple) else value
        typer.echo(f"{name.replace('_', ' '):<20}{text or 'none'}")


def optimize(
    source: Annotated[Path, typer.Argument(metavar="IN", help="An ONNX file.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="It may be IN.")],
    precision: options.Precision = "float32",
    standard: Annotated[
        bool, typer.Option("--standard", help="Write standard operators alone, for other runtimes.")
    ] = False,
) -> None:
    """Convert a file's deformable nodes to the plugin's, and say what was done."""
    report = optimize_file(source, target, precision=precision, standard=standard)
    if report:
        print_markdown(str(target), ["Action", "What", "How, or why"], report)
    if all(note.action == "left" for note in report):
        typer.echo(f"Nothing needed converting. Wrote {target}")


def demo(
    out: Annotated[Path, typer.Option(help="Folder for the model and the picture.")] = Path(
        "demo-output"
    ),
) -> None:
    """Export a trained deformable detector, run it with the plugin, and compare with PyTorch."""
    from ortdeform_torch.demo.run import run_demo

    run_demo(out)


def bench(
    model: Annotated[
        Path | None, typer.Argument(help="An ONNX file. Without one, standard layers are timed.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", help="NAME=1x3x608x800 for random values, or NAME=FILE.npy."),
    ] = None,
    image: Annotated[
        Path | None, typer.Option(help="A picture as the input, prepared as by `detect`.")
    ] = None,
    provider: options.Provider = "cpu",
    device: options.Device = 0,
    threads: Annotated[
        int, typer.Option(min=1, max=1024, help="The threads that each library gets.")
    ] = _DEFAULT_THREADS,
    rounds: Annotated[int, typer.Option(min=1, help="The best of this many counts.")] = 5,
    json: Annotated[
        Path | None, typer.Option(help="Also write the times here, in seconds.")
    ] = None,
) -> None:
    """Time a model in each precision, with its error, or the standard layers, beside the peers."""
    run_bench(model, inputs or (), image, providers_for(provider, device), threads, rounds, json)
