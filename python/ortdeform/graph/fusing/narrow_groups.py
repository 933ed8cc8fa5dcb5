"""Convolutions in narrow groups, as depthwise ones are, are best left to ONNX Runtime.

It keeps them in a layout of its own. Taking a map out of that and back costs more than int16 saves
on the layers beside them, unless one does many products for each value that it reads or writes.
"""

import math
from collections.abc import Iterable

import onnx_ir as ir

from ..helpers.reading import filters_of, input_at, is_standard

_FEWEST_OUTPUTS_IN_A_GROUP, _FEWEST_PRODUCTS_FOR_A_VALUE = 32, 128
_MOST_NODES_BETWEEN = 4  # A normalisation, an activation and a gate.


def around_narrow_groups(nodes: Iterable[ir.Node]) -> set[ir.Node]:
    shapes = {
        node: filters.shape.numpy()
        for node in nodes
        if is_standard(node, "Conv") and (filters := filters_of(input_at(node, 1))) is not None
    }
    narrow = {
        conv
        for conv, (outputs, *_) in shapes.items()
        if (groups := conv.attributes.get_int("group", 1)) > 1
        and outputs < groups * _FEWEST_OUTPUTS_IN_A_GROUP
    }
    beside: set[ir.Node] = set()
    for step in (ir.Node.predecessors, ir.Node.successors):
        reached = narrow
        for _ in range(_MOST_NODES_BETWEEN + 1):
            reached = {neighbour for node in reached for neighbour in step(node)}
            beside |= reached & shapes.keys()
            reached -= shapes.keys()
    return narrow | {
        conv
        for conv in beside
        if math.prod(shapes[conv]) < _FEWEST_PRODUCTS_FOR_A_VALUE * sum(shapes[conv][:2])
    }
