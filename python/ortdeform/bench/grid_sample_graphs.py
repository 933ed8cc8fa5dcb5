"""Attention and DCNv3 in standard nodes, as PyTorch exports them at a fixed size."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from ..graph.helpers.writing import GraphWriter
from .sample_sums import Attention, ConvV3, pixel_places


class _Writer(GraphWriter):
    def grid(self, locations: ir.Value) -> ir.Value:
        return self("Sub", self("Mul", locations, np.float32(2)), np.float32(1))

    def turned(self, value: ir.Value, rank: int, shape: list[int]) -> ir.Value:
        """With axes 1 and 2 swapped, in a new shape."""
        return self("Reshape", self("Transpose", value, perm=[0, 2, 1, *range(3, rank)]), shape)

    def summed(self, samples: ir.Value, weights: ir.Value, shape: list[int]) -> ir.Value:
        sums = self("ReduceSum", self("Mul", samples, weights), [-1], keepdims=0)
        return self("Transpose", self("Reshape", sums, shape), perm=[0, 2, 1])


def grid_sample_model(
    layer: Attention | ConvV3, inputs: Mapping[str, NDArray[Any]]
) -> onnx.ModelProto:
    write = _Writer(opset=19)
    values = [write.input(name, array.shape) for name, array in inputs.items() if name != "shapes"]
    if isinstance(layer, Attention):
        return ir.to_proto(write.model(_attention(write, layer, *values)))
    return ir.to_proto(write.model(_conv(write, layer, *values)))


def _attention(write: _Writer, layer: Attention, *inputs: ir.Value) -> ir.Value:
    x, locations, weights = inputs
    areas, maps = [h * w for h, w in layer.levels], layer.batch * layer.heads
    queries, width = layer.queries or sum(areas), layer.heads * layer.channels
    parts, grids = write.several(len(areas), "Split", x, areas, axis=1), write.grid(locations)
    samples = []
    for index, (part, level) in enumerate(zip(parts, layer.levels, strict=True)):
        flat = write("Reshape", part, [layer.batch, -1, width])
        planes = write.turned(flat, 3, [maps, layer.channels, *level])
        grid = write.turned(write("Gather", grids, index, axis=3), 5, [maps, queries, -1, 2])
        samples.append(write("Unsqueeze", write("GridSample", planes, grid), [-2]))
    stacked = write(
        "Reshape", write("Concat", *samples, axis=-2), [maps, layer.channels, queries, -1]
    )
    gates = write.turned(weights, 5, [maps, 1, queries, -1])
    return write.summed(stacked, gates, [layer.batch, width, queries])


def _conv(write: _Writer, layer: ConvV3, *inputs: ir.Value) -> ir.Value:
    x, offset, mask = inputs
    pixels, queries = [layer.batch, layer.height, layer.width], layer.height * layer.width
    maps, width = layer.batch * layer.groups, layer.groups * layer.channels
    size = np.array([layer.width + 2, layer.height + 2], np.float32)
    taps = np.tile(pixel_places(3, 3)[:, ::-1], (layer.groups, 1))
    regular = (pixel_places(layer.height, layer.width)[:, None] + taps + 0.5) / size
    moves = write("Div", offset, np.tile(size, len(taps)))
    locations = write("Add", regular.reshape(1, *pixels[1:], -1).astype(np.float32), moves)

    padded = write("Reshape", write("Pad", x, [0, 1, 1, 0] * 2), [layer.batch, -1, width])
    planes = write.turned(padded, 3, [maps, layer.channels, layer.height + 2, layer.width + 2])
    sums = [layer.batch, queries, layer.groups, 9]
    grid = write.turned(
        write("Reshape", write.grid(locations), [*sums, 2]), 5, [maps, queries, 9, 2]
    )
    gates = write.turned(write("Reshape", mask, sums), 4, [maps, 1, queries, 9])
    result = write.summed(write("GridSample", planes, grid), gates, [layer.batch, width, queries])
    return write("Reshape", result, [*pixels, width])
