"""DeformConv(X, W, offset, B, mask) = ortdeform.DeformConv(X, W, offset, B, mask)

The two nodes have the same inputs, attributes and arithmetic, so only the domain changes. That
holds for two spatial axes in float32 and float16, which is what the plugin has kernels for.
"""

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from .domain import DOMAIN, DOMAIN_VERSION, KERNEL_TYPES
from .editing import inline_functions_holding
from .reading import convolutions, is_convolution
from .report import Report

_STANDARD_DOMAIN = ""
_VALUES_PER_AXIS = {"kernel_shape": 1, "strides": 1, "dilations": 1, "pads": 2}


def use_plugin_nodes(model: ir.Model, report: Report) -> None:
    inline_functions_holding(model, lambda node: is_convolution(node, _STANDARD_DOMAIN))
    nodes = convolutions(model.graph.all_nodes(), _STANDARD_DOMAIN)
    if not nodes:
        return
    # This finds each node's type and rank. It also leaves in the file the shapes that ONNX Runtime
    # cannot infer through a custom node.
    ShapeInferencePass(check_type=False, strict_mode=False)(model)
    for node in nodes:
        if obstacle := _obstacle(node):
            report.add("left", node, obstacle)
        else:
            report.add("converted", node, f"to {DOMAIN}::DeformConv")
            node.domain = DOMAIN
            model.opset_imports[DOMAIN] = DOMAIN_VERSION


def _obstacle(node: ir.Node) -> str | None:
    # All tensors share one type, and all but the bias one rank, so any that is known will do.
    maps = [value for value in (*node.inputs[:3], *node.inputs[4:], *node.outputs) if value]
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
