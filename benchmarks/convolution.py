"""Time deformable convolutions through `session.run`, beside the peers."""

from pathlib import Path
from typing import Annotated

import typer

import ortdeform
from ortdeform.bench.engines import convolution_engines
from ortdeform.bench.layers import STANDARD_LAYERS, read_layers
from ortdeform.bench.report import print_table
from ortdeform.bench.timing import best_times, processor_name


def main(
    layers: Annotated[Path, typer.Option(exists=True, dir_okay=False)] = STANDARD_LAYERS,
    threads: int = 2,
    rounds: int = 7,
) -> None:
    """Print a Markdown table of milliseconds."""
    title = f"{processor_name()}, {ortdeform.info().instruction_set}, {threads} threads"
    rows = (
        (layer.name, best_times(convolution_engines(layer, threads), rounds))
        for layer in read_layers(layers)
    )
    print_table(title, rows)


if __name__ == "__main__":
    typer.run(main)
