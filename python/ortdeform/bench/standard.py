"""Single layers, each timed beside its peers."""

from collections.abc import Iterable

from .engines import convolution_engines, pooling_engines
from .layers import Layer
from .poolings import Pooling
from .report import Times, with_progress
from .timing import best_times


def time_layers(layers: Iterable[Layer | Pooling], threads: int, rounds: int) -> dict[str, Times]:
    return {
        layer.name: best_times(
            convolution_engines(layer, threads)
            if isinstance(layer, Layer)
            else pooling_engines(layer, threads),
            rounds,
        )
        for layer in with_progress(list(layers), "Timing layers")
    }
