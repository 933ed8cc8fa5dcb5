"""Conv(the sum of four weighted gathers of Pad(X) at floor(grid + offset), W) = DeformConv(...)

That is what deform-conv2d-onnx-exporter writes. Simplifiers fold its constants and merge its
Reshapes, so only the landmarks are matched here, and comparing both forms decides.
"""

import math
from collections import Counter
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ...operators import DOMAIN, DOMAIN_VERSION, KERNEL_TYPES
from ..helpers.editing import Inserter, make_ours
from ..helpers.reading import constant_of, input_at, ints_of, is_standard
from ..helpers.shapes import infer_shapes
from ..report import Report
from .doubts import Doubt, report_doubts
from .unrolled_check import Match, Operand, expect_same_results

_LAYOUT = ("Identity", "Reshape", "Transpose")
_CONVERSIONS = ("Cast", "DequantizeLinear", "QuantizeLinear")
_GATHERS = ("GatherElements", "GatherND")
_MOST_NODES_IN_AN_INDEX = 24
_LEFT = "it looks like an unrolled DeformConv, but"


def recover_unrolled(model: ir.Model, report: Report) -> bool:
    candidates = [
        (node, landmarks)
        for node in model.graph.all_nodes()
        if is_standard(node, "Conv") and (landmarks := _landmarks(node))
    ]
    seen = {_source(gather.inputs[0], "Pad") for _, (gather, _) in candidates}
    unseen = (pad for pad in _sampled_pads(model.graph) if pad not in seen)
    doubts = dict.fromkeys(unseen, f"{_LEFT} its nodes were changed, as by quantisation")
    if candidates:
        infer_shapes(model)
    for conv, landmarks in candidates:
        try:
            match = _match(conv, *landmarks)
            expect_same_results(conv, match)
        except Doubt as doubt:
            doubts[conv] = f"{_LEFT} {doubt}"
            continue
        report.add("converted", conv, f"with its gathers, to {DOMAIN}::DeformConv")
        _replace(conv, match)
        model.opset_imports[DOMAIN] = DOMAIN_VERSION
    report_doubts(doubts, report)
    if changed := any(conv not in doubts for conv, _ in candidates):
        RemoveUnusedNodesPass()(model)
    return changed


def _sampled_pads(graph: ir.Graph) -> list[ir.Node]:
    """The padded maps from which four gathers read at rounded positions, whatever lies between."""
    gathers = [node for node in graph.all_nodes() if is_standard(node, *_GATHERS)]
    pads = Counter(
        _source(gather.inputs[0], "Pad", through=(*_LAYOUT, *_CONVERSIONS))
        for gather in gathers
        if _floor_behind(gather)
    )
    return [pad for pad, count in pads.items() if pad and count >= 4]


def _source(
    value: ir.Value | None, *op_types: str, through: tuple[str, ...] = _LAYOUT
) -> ir.Node | None:
    """The node of one of these types that made the value's contents."""
    node = value.producer() if value else None
    while node is not None and node.op_type in through:
        node = node.inputs[0].producer() if node.inputs[0] else None
    return node if node is not None and is_standard(node, *op_types) else None


def _split_operands(node: ir.Node | None, *op_types: str) -> tuple[ir.Node, ir.Value] | None:
    """The source of those types for one of a node's two operands, and the other operand."""
    operands = node.inputs if node is not None and len(node.inputs) == 2 else ()
    for operand, other in zip(operands, reversed(operands), strict=True):
        if other is not None and (source := _source(operand, *op_types)):
            return source, other
    return None


def _landmarks(conv: ir.Node) -> tuple[ir.Node, ir.Value | None] | None:
    """One of the four gathers, and the mask."""
    columns = input_at(conv, 0)
    blend, mask = _split_operands(_source(columns, "Mul"), "Sum") or (_source(columns, "Sum"), None)
    if blend is None or len(blend.inputs) != 4:
        return None
    corner = _split_operands(_source(blend.inputs[0], "Mul"), *_GATHERS)
    return (corner[0], mask) if corner else None


def _match(conv: ir.Node, gather: ir.Node, mask: ir.Value | None) -> Match:
    pad = _source(gather.inputs[0], "Pad")
    pads = ints_of(pad, 1, "pads", []) if pad else []
    if pad is None or len(pads) != 8:
        raise Doubt("it does not gather from a padded map")
    grid_value, grid, offset = _grid_and_offset(gather)
    x, weights = pad.inputs[0], input_at(conv, 1)
    if x is None or weights is None:
        raise Doubt("it lacks an input")
    if (dtype := offset.dtype) not in KERNEL_TYPES:
        raise Doubt(f"its type is {dtype}, and the plugin has kernels for FLOAT and FLOAT16")

    filters = _fixed_shape(weights, 4)
    batch, offset_groups, taps, _, *plane = _fixed_shape(offset, 6)
    if grid.shape != (1, 1, taps, 2, *plane) or taps != math.prod(filters[2:]):
        raise Doubt("its grid does not suit its weights")
    padded = _padded_plane(pad)
    ring, strides, dilations = _read_grid(grid.reshape(*filters[2:], 2, *plane), padded)
    group = conv.attributes.get_int("group", 1)
    attributes = {
        "strides": strides,
        "dilations": dilations,
        "pads": [pads[at] - ring[at % 2] for at in (2, 3, 6, 7)],
        "group": group,
        "offset_group": offset_groups,
    }
    size = [padded[axis] - pads[2 + axis] - pads[6 + axis] for axis in range(2)]
    bias = input_at(conv, 2)
    operands = {
        "X": Operand(x, [batch, group * filters[1], *size]),
        "W": Operand(weights, filters),
        "offset": _before_reshape(offset, [batch, 2 * offset_groups * taps, *plane]),
        "B": Operand(bias, filters[:1]) if bias else None,
        "mask": _before_reshape(mask, [batch, offset_groups * taps, *plane]) if mask else None,
    }
    return Match(operands, attributes, dtype, {grid_value: grid})


def _floor_behind(gather: ir.Node) -> ir.Node | None:
    value = input_at(gather, 1)
    for _ in range(_MOST_NODES_IN_AN_INDEX):
        node = value.producer() if value else None
        if node is None or is_standard(node, "Floor"):
            return node
        value = next((x for x in node.inputs if x and constant_of(x) is None), None)
    return None


def _grid_and_offset(gather: ir.Node) -> tuple[ir.Value, NDArray[Any], ir.Value]:
    floor = _floor_behind(gather)
    moved = _source(floor.inputs[0], "Add") if floor else None
    operands = moved.inputs if moved else ()
    for origin, offset in zip(operands, reversed(operands), strict=True):
        if origin and offset and (grid := constant_of(origin)) is not None:
            return origin, grid, offset
    raise Doubt("it does not sample at a fixed grid plus offsets")


def _padded_plane(pad: ir.Node) -> list[int]:
    """Inference may lose a map's size on the way, but the Reshape that follows states it."""
    for value in (pad.outputs[0], *(use.node.outputs[0] for use in pad.outputs[0].uses())):
        plane = [size for size in (value.shape or ())[-2:] if isinstance(size, int)]
        if len(plane) == 2:
            return plane
    raise Doubt("the size of its input is not fixed")


def _fixed_shape(value: ir.Value, rank: int) -> list[int]:
    if value.shape is None or not value.shape.is_static() or len(value.shape) != rank:
        raise Doubt(f"{value.name!r} has shape {value.shape}, expected {rank} fixed sizes")
    return list(value.shape.numpy())


def _read_grid(grid: NDArray[Any], padded: list[int]) -> tuple[list[int], list[int], list[int]]:
    """The origin, strides and dilations of [tap row, tap column, (y, x), row, column].

    The exporter adds a ring of zeros to an unpadded layer, and starts its grid inside that.
    """
    origin, strides, dilations = [], [], []
    for axis in range(2):
        points = np.moveaxis(grid[:, :, axis], [axis, 2 + axis], [-2, -1])
        line = points[0, 0]  # [tap, pixel]
        taps, pixels = line.shape
        origin.append(int(line[0, 0]))
        strides.append(int(line[0, 1] - line[0, 0]) if pixels > 1 else padded[axis])
        dilations.append(int(line[1, 0] - line[0, 0]) if taps > 1 else 1)
        regular = np.add.outer(dilations[axis] * np.arange(taps), strides[axis] * np.arange(pixels))
        if (points != (origin[axis] + regular).astype(grid.dtype)).any():
            raise Doubt("its grid is not regular")
    return origin, strides, dilations


def _before_reshape(value: ir.Value, shape: list[int]) -> Operand:
    node = value.producer()
    source = node.inputs[0] if node and is_standard(node, "Reshape") else None
    return Operand(source or value, shape)


def _replace(conv: ir.Node, match: Match) -> None:
    insert, inputs = Inserter(conv), {}
    for name, operand in match.operands.items():
        value = operand.value if operand else None
        if operand and name in ("offset", "mask") and operand.value.shape != operand.shape:
            value = insert("Reshape", value, operand.shape)
        inputs[name] = value
    make_ours(conv, "DeformConv", inputs, match.attributes)
