"""floor((floor((n + a) / b) + c) / d) = floor((n + a + b * c) / (b * d))

ONNX Runtime fuses Conv + Add + Relu only where the file shows that the Add's two inputs have one
shape, and it cannot see through a custom node. A window's output size has the form above, so every
chain of convolutions does too. Where that proves two inputs alike, both get the same named sizes.
The names that the file already has are not trusted: unequal sizes often share one.
"""

from typing import NamedTuple

import onnx_ir as ir

from ..helpers.reading import (
    convolutions,
    filters_of,
    input_at,
    is_convolution,
    is_standard,
    per_channel_constant,
    window_of,
)
from ..report import Report

_SHAPE_KEEPING = (
    *("BatchNormalization", "Clip", "Elu", "Gelu", "HardSigmoid", "HardSwish", "Identity"),
    *("LeakyRelu", "Relu", "Selu", "Sigmoid", "Tanh"),
)


class _Size(NamedTuple):
    """floor((n + plus) / per), where n is the size of one axis of `root`."""

    root: ir.Value
    axis: int
    plus: int = 0
    per: int = 1

    def through_window(self, margin: int, stride: int) -> "_Size":
        plus = self.plus + self.per * (margin + stride)
        return self._replace(plus=plus, per=self.per * stride)

    def __str__(self) -> str:
        return f"({self.root.name}[{self.axis}] + {self.plus}) // {self.per}"


class _Shape(NamedTuple):
    dtype: ir.DataType  # A file cannot hold a shape without it.
    batch: _Size
    channels: int
    height: _Size
    width: _Size


def name_residual_shapes(model: ir.Model, report: Report) -> bool:
    changed = False
    for graph in model.graphs():
        if convolutions(graph):
            for pair, shape in _proven_sums(graph):
                changed |= _show_alike(pair, shape)
    if changed:
        report.add("added", None, "shapes that let ONNX Runtime fuse residual sums")
    return changed


def _proven_sums(graph: ir.Graph) -> list[tuple[list[ir.Value], _Shape]]:
    shapes: dict[ir.Value, _Shape] = {}
    sums = []
    for node in graph:
        inputs = [value for value in node.inputs if value is not None]
        shape = None
        if is_standard(node, "Conv") or is_convolution(node):
            shape = _convolved(node, inputs[0], shapes)
        elif is_standard(node, *_SHAPE_KEEPING):
            shape = shapes.get(inputs[0])
        elif is_standard(node, "Add", "Mul"):
            first, second = map(shapes.get, inputs)
            if first is not None and first == second:
                shape = first
                sums.append((inputs, first))
            elif first is not None and per_channel_constant(inputs[1], first.channels) is not None:
                shape = first
        if shape is not None:
            shapes[node.outputs[0]] = shape
    return sums


def _convolved(node: ir.Node, x: ir.Value, shapes: dict[ir.Value, _Shape]) -> _Shape | None:
    weights, window = filters_of(input_at(node, 1)), window_of(node)
    if weights is None or window is None:
        return None
    outputs, group_inputs, *_ = weights.shape.numpy()
    channels = group_inputs * node.attributes.get_int("group", 1)
    fresh = _Shape(weights.dtype, _Size(x, 0), channels, _Size(x, 2), _Size(x, 3))
    before = shapes.setdefault(x, fresh)
    height, width = map(_Size.through_window, (before.height, before.width), *window)
    return before._replace(channels=outputs, height=height, width=width)


def _show_alike(pair: list[ir.Value], shape: _Shape) -> bool:
    first, second = (value.shape for value in pair)
    is_shown = first is not None and first == second and not first.has_unknown_dim()
    if is_shown or any(value.is_graph_input() or value.is_graph_output() for value in pair):
        return False
    fixed = {
        axis: size
        for known in (first, second)
        for axis, size in enumerate(known or ())
        if isinstance(size, int)
    }
    fixed[1] = shape.channels
    for value in pair:
        value.dtype = shape.dtype
        value.shape = ir.Shape([fixed.get(axis, str(size)) for axis, size in enumerate(shape[1:])])
    return True
