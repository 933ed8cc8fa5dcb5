"""DeformConv(X, W, offset, B, mask) = ortdeform.DeformConv(X, W, offset, B, mask)

The two nodes have the same inputs, attributes and arithmetic, so only the domain changes. That
holds for two spatial axes in float32 and float16, which is what the plugin has kernels for.
"""

from collections.abc import Iterable

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, ShapeInferencePass

from .domain import DOMAIN, DOMAIN_VERSION

_STANDARD_DOMAIN = ""
_FIRST_STANDARD_OPSET = 19
_KERNEL_TYPES = {ir.DataType.FLOAT, ir.DataType.FLOAT16}
_VALUES_PER_AXIS = {"kernel_shape": 1, "strides": 1, "dilations": 1, "pads": 2}


def use_plugin_nodes(model: ir.Model) -> bool:
    """Convert each standard node that the plugin can run, and say whether there was one."""
    _inline_functions_holding(model, _STANDARD_DOMAIN)
    nodes = _convolutions(model.graph.all_nodes(), _STANDARD_DOMAIN)
    if not nodes:
        return False
    # This finds each node's type and rank. It also leaves in the file the shapes that ONNX Runtime
    # needs for its own fusions, and cannot infer through a custom node.
    ShapeInferencePass(check_type=False, strict_mode=False)(model)
    convertible = [node for node in nodes if _has_kernel(node)]
    for node in convertible:
        node.domain = DOMAIN
        model.opset_imports[DOMAIN] = DOMAIN_VERSION
    return bool(convertible)


def use_standard_nodes(model: ir.Model) -> bool:
    """The way back, for providers that the plugin has no kernels for."""
    if model.opset_imports.get(_STANDARD_DOMAIN, 0) < _FIRST_STANDARD_OPSET:
        return False
    _inline_functions_holding(model, DOMAIN)
    nodes = _convolutions(model.graph.all_nodes(), DOMAIN)
    for node in nodes:
        node.domain = _STANDARD_DOMAIN
    return bool(nodes)


def _convolutions(nodes: Iterable[ir.Node], domain: str) -> list[ir.Node]:
    return [node for node in nodes if node.op_type == "DeformConv" and node.domain == domain]


def _inline_functions_holding(model: ir.Model, domain: str) -> None:
    """A function's types and attributes are only known where it is called."""
    holders: set[ir.OperatorIdentifier] = set()

    def holds(function: ir.Function) -> bool:
        nodes = list(function.all_nodes())
        return bool(_convolutions(nodes, domain)) or any(
            node.op_identifier() in holders for node in nodes
        )

    while found := {key for key, f in model.functions.items() if key not in holders and holds(f)}:
        holders |= found
    if holders:
        InlinePass(lambda function: function.identifier() in holders)(model)


def _has_kernel(node: ir.Node) -> bool:
    # All tensors share one type, and all but the bias one rank, so any that is known will do.
    maps = [value for value in (*node.inputs[:3], *node.inputs[4:], *node.outputs) if value]
    types = {value.dtype for value in maps if value.dtype is not None}
    spatial_ranks = {len(value.shape) - 2 for value in maps if value.shape is not None} | {
        len(node.attributes[name].as_ints()) // count
        for name, count in _VALUES_PER_AXIS.items()
        if name in node.attributes
    }
    return bool(types) and types <= _KERNEL_TYPES and spatial_ranks == {2}
