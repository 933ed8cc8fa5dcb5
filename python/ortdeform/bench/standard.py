"""Single layers, each timed beside its peers."""

from collections.abc import Iterable, Mapping, Sequence

from .engines import Engine, convolution_engines, pooling_engines, sample_sum_engines
from .layers import Layer, read_layers
from .poolings import POOLINGS, Pooling
from .report import Times, with_progress
from .sample_sums import ATTENTIONS, CONVOLUTIONS_V3, Attention, ConvV3
from .timing import best_times

AnyLayer = Layer | Pooling | Attention | ConvV3


def standard_layers() -> Mapping[str, Sequence[AnyLayer]]:
    return {
        "convolution": read_layers(),
        "pooling": POOLINGS,
        "attention": ATTENTIONS,
        "DCNv3": CONVOLUTIONS_V3,
    }


def time_layers(layers: Iterable[AnyLayer], threads: int, rounds: int) -> dict[str, Times]:
    return {
        layer.name: best_times(_engines(layer, threads), rounds)
        for layer in with_progress(list(layers), "Timing layers")
    }


def _engines(layer: AnyLayer, threads: int) -> dict[str, Engine]:
    if isinstance(layer, Layer):
        return convolution_engines(layer, threads)
    if isinstance(layer, Pooling):
        return pooling_engines(layer, threads)
    return sample_sum_engines(layer, threads)
