"""DeformConv(X, W, offset, B, mask) = ortdeform.DeformConv(X, W, offset, B, mask)

The two nodes have the same inputs, attributes and arithmetic, so only the domain changes. That
holds for two spatial axes in float32 and float16, which is what the plugin has kernels for.
"""

import math

import onnx_ir as ir

from ...operators import DOMAIN, DOMAIN_VERSION, KERNEL_TYPES
from ..helpers.editing import inline_functions_holding
from ..helpers.reading import (
    channel_count,
    convolutions,
    input_of,
    is_convolution,
    kernel_of,
)
from ..helpers.shapes import infer_shapes
from ..report import Report

_STANDARD_DOMAIN = ""
_VALUES_PER_AXIS = {"kernel_shape": 1, "strides": 1, "dilations": 1, "pads": 2}


def use_plugin_nodes(model: ir.Model, report: Report) -> bool:
    inline_functions_holding(model, lambda node: is_convolution(node, _STANDARD_DOMAIN))
    changed = complete_standard_nodes(model, report)
    for node in convolutions(model.graph.all_nodes(), _STANDARD_DOMAIN):
        if obstacle := _obstacle(node):
            report.add("left", node, obstacle)
        else:
            report.add("converted", node, f"to {DOMAIN}::DeformConv")
            node.domain = DOMAIN
            model.opset_imports[DOMAIN], changed = DOMAIN_VERSION, True
    return changed


def complete_standard_nodes(model: ir.Model, report: Report) -> bool:
    nodes, changed = convolutions(model.graph.all_nodes(), _STANDARD_DOMAIN), False
    if not nodes:
        return False
    # This finds each node's type and rank. It also leaves in the file the shapes that ONNX Runtime
    # cannot infer through a custom node.
    infer_shapes(model)
    for node in nodes:  # Paddle2ONNX leaves this attribute out, whatever its value.
        if "offset_group" not in node.attributes and (groups := _offset_groups(node)) > 1:
            node.attributes.add(ir.AttrInt64("offset_group", groups))
            report.add("added", node, f"an offset_group of {groups}, as its shapes have it")
            changed = True
    return changed


def _offset_groups(node: ir.Node) -> int:
    kernel = kernel_of(input_of(node, "W"))
    for name, per_tap in (("offset", 2), ("mask", 1)):
        channels = channel_count(input_of(node, name))
        if kernel and channels and channels % (per_group := per_tap * math.prod(kernel)) == 0:
            return channels // per_group
    return 1


def _obstacle(node: ir.Node) -> str | None:
    # All tensors share one type, and all but the bias one rank, so any that is known will do.
    maps = [
        value
        for value in (*node.inputs, *node.outputs)
        if value and value is not input_of(node, "B")
    ]
    types = {value.dtype for value in maps if value.dtype is not None}
    spatial_ranks = {len(value.shape) - 2 for value in maps if value.shape is not None} | {
        len(node.attributes[name].as_ints()) // count
        for name, count in _VALUES_PER_AXIS.items()
        if name in node.attributes
    }
    if not types or not types.issubset(KERNEL_TYPES):
        found = " and ".join(sorted(map(str, types))) or "unknown"
        return f"its type is {found}, and the plugin has kernels for FLOAT and FLOAT16"
    if spatial_ranks != {2}:
        return "it is not known to be two-dimensional, as the plugin's kernels are"
    return None
