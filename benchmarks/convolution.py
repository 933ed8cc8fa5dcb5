"""Time deformable convolutions through `session.run`, beside the peers."""

from pathlib import Path
from statistics import geometric_mean
from typing import Annotated

import typer

import ortdeform
from ortdeform.bench.engines import OURS, PLAIN, convolution_engines
from ortdeform.bench.layers import STANDARD_LAYERS, read_layers
from ortdeform.bench.timing import best_times, processor_name


def main(
    layers: Annotated[Path, typer.Option(exists=True, dir_okay=False)] = STANDARD_LAYERS,
    threads: int = 2,
    rounds: int = 7,
) -> None:
    """Print a Markdown table of milliseconds."""
    print(f"{processor_name()}, {ortdeform.info().instruction_set}, {threads} threads\n")
    speedups: list[float] = []
    for layer in read_layers(layers):
        times = best_times(convolution_engines(layer, threads), rounds)
        if not speedups:
            print(f"| Layer | {' | '.join(times)} | Speed against the best peer |")
            print("|---" * (len(times) + 2) + "|")
        peers = [time for name, time in times.items() if name not in (OURS, PLAIN)]
        speedups.append(min(peers) / times[OURS])
        cells = " | ".join(f"{1000 * time:.3g}" for time in times.values())
        print(f"| {layer.name} | {cells} | {speedups[-1]:.2f}x |", flush=True)
    print(f"\nGeometric mean {geometric_mean(speedups):.2f}x, lowest {min(speedups):.2f}x")


if __name__ == "__main__":
    typer.run(main)
