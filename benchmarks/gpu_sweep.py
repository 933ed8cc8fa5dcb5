"""Time each tiling of the CUDA convolution, beside the one that the kernel chooses by itself."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated, Any

import typer

from gpu_cases import Case, Rehearse, batches, layers
from gpu_device import PRECISIONS, Gpu, Rehearsal
from ortdeform.bench.layers import read_layers
from ortdeform.bench.report import milliseconds, print_markdown

Tiling = tuple[int, ...] | None  # Pixels, channels and splits, or the kernel's own choice.
TILINGS = list(itertools.product((64, 128), (32, 64, 128, 256), (1, 2, 3, 4, 6, 8, 12, 18, 36)))
MOST_PARTIAL_SUMS = 2**24  # A layer with more fills the device without splitting.


def time_tilings(gpu: Gpu, case: Case, precision: str) -> dict[Tiling, float]:
    layer, inputs = case[0], gpu.tensors(case[1], precision)
    kernel = gpu.kernel("DeformConv", layer.attributes(), [None, inputs[1]], precision == "TF32")
    outputs = kernel(inputs).numel()
    engines: dict[Tiling, Callable[[], Any]] = {None: functools.partial(kernel, inputs)}
    for tiling in TILINGS:
        if tiling[2] == 1 or tiling[2] * outputs <= MOST_PARTIAL_SUMS:
            try:
                kernel(inputs, tiling)
            except ValueError:  # Not for this layer, or not on this device.
                continue
            engines[tiling] = functools.partial(kernel, inputs, tiling)
    return gpu.seconds(engines, calls=3)


def main(
    rehearse: Rehearse = False,
    other_layers: Annotated[Path | None, typer.Option(help="A CSV file of layers.")] = None,
    every_time: Annotated[bool, typer.Option(help="List all tilings, not the best.")] = False,
) -> None:
    gpu = Rehearsal() if rehearse else Gpu()
    given = read_layers(other_layers) if other_layers else layers(rehearse)
    tiled = [layer for layer in given if layer.group < layer.in_channels]  # Not the depthwise.
    rows, losses = [], []
    for batch, cases in batches(tiled):
        for precision, case in itertools.product(PRECISIONS, cases):
            times = time_tilings(gpu, case, precision)
            chosen = times.pop(None)
            ranked = sorted(times, key=times.__getitem__)
            losses.append(chosen / times[ranked[0]])
            setting = [case[0].name, str(batch), precision, milliseconds(chosen)]
            for tiling in ranked if every_time else ranked[:1]:
                rows.append([*setting, milliseconds(times[tiling]), str(tiling)])
    header = ["Milliseconds", "Batch", "Precision", "Chosen", "Forced", "Pixels, channels, splits"]
    print_markdown("Tilings", header, rows)
    print(f"\nThe choice takes {geometric_mean(losses):.2f}x the best, at most {max(losses):.2f}x")


if __name__ == "__main__":
    typer.run(main)
