"""Reading locations as origins + offsets * factor / factor ..., as every library forms them."""

import math
from typing import NamedTuple

import onnx_ir as ir

from .reading import constant_of, is_standard, only_reader
from .sizes import stated_sizes


class Factor(NamedTuple):
    value: ir.Value
    divides: bool


class MovedPoints(NamedTuple):
    origins: ir.Value
    offsets: ir.Value
    factors: list[Factor]
    """There is at least one."""


def moved_points(locations: ir.Value, through_casts: bool) -> MovedPoints | None:
    """Nothing else reads a value between the offsets and the locations."""

    def producer(value: ir.Value, *op_types: str) -> ir.Node | None:
        while (node := value.producer()) and only_reader(value) and all(node.inputs):
            if not (through_casts and is_standard(node, "Cast")):
                return node if is_standard(node, *op_types) and len(node.inputs) == 2 else None
            (value,) = filter(None, node.inputs)
        return None

    add = producer(locations, "Add")
    terms = list(filter(None, add.inputs)) if add else []
    for origins, offsets in zip(terms, reversed(terms), strict=True):
        factors = []
        while node := producer(offsets, "Mul", "Div"):
            offsets, factor = filter(None, node.inputs)
            if node.op_type == "Mul" and _long_axes(factor) > _long_axes(offsets):
                offsets, factor = factor, offsets
            factors.append(Factor(factor, divides=node.op_type == "Div"))
        if factors:
            return MovedPoints(origins, offsets, factors[::-1])
    return None


def _long_axes(value: ir.Value) -> float:
    """Either operand may count as the offsets, but the smaller one is better multiplied first."""
    if constant_of(value) is not None:
        return 0
    sizes = stated_sizes(value)
    return math.inf if sizes is None else sum(size != 1 for size in sizes)
