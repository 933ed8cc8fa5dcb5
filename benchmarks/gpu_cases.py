"""The layers that the GPU scripts time. A rehearsal takes a few, and makes them tiny."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

import typer

from ortdeform.bench.layers import Layer, read_layers
from ortdeform.bench.poolings import POOLINGS, Pooling
from ortdeform.bench.sample_sums import ATTENTIONS, CONVOLUTIONS_V3, Attention, ConvV3

Rehearse = Annotated[bool, typer.Option(help="Run tiny layers on the CPU instead.")]
Case = tuple[Layer, dict[str, Any]]


def layers(rehearse: bool) -> list[Layer]:
    if rehearse:
        return [replace(layer, height=4, width=4) for layer in read_layers()[4::3]]
    return read_layers()


def poolings(rehearse: bool) -> list[Pooling]:
    return [replace(pooling, rois=2) for pooling in POOLINGS] if rehearse else POOLINGS


def sample_sums(rehearse: bool) -> list[Attention | ConvV3]:
    if not rehearse:
        return [*ATTENTIONS, *CONVOLUTIONS_V3]
    attentions = (replace(layer, levels=((4, 5), (2, 3))) for layer in ATTENTIONS[::2])
    return [*attentions, replace(CONVOLUTIONS_V3[0], height=4, width=5)]


def batches(of: list[Layer]) -> Iterator[tuple[int, list[Case]]]:
    """Each batch size, and the layers at that size with their inputs."""
    for batch in (1, 8):
        batched = [replace(layer, batch=batch) for layer in of]
        yield batch, [(layer, layer.random_inputs()) for layer in batched]
