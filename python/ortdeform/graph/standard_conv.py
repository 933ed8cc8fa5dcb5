"""DeformConv(X, W, offset, B, mask) = ortdeform.DeformConv(X, W, offset, B, mask)

The two nodes have the same inputs, attributes and arithmetic, so only the domain changes. That
holds for two spatial axes in float32 and float16, which is what the plugin has kernels for.
"""

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, ShapeInferencePass

from .domain import DOMAIN, DOMAIN_VERSION
from .editing import convolutions

_STANDARD_DOMAIN = ""
_FIRST_STANDARD_OPSET = 19
_KERNEL_TYPES = {ir.DataType.FLOAT, ir.DataType.FLOAT16}
_VALUES_PER_AXIS = {"kernel_shape": 1, "strides": 1, "dilations": 1, "pads": 2}


def use_plugin_nodes(model: ir.Model) -> bool:
    """Convert each standard node that the plugin can run, and say whether there was one."""
    _inline_functions_holding(model, _STANDARD_DOMAIN)
    nodes = convolutions(model.graph.all_nodes(), _STANDARD_DOMAIN)
    if not nodes:
        return False
    # This finds each node's type and rank. It also leaves in the file the shapes that ONNX Runtime
    # cannot infer through a custom node.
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
    nodes = convolutions(model.graph.all_nodes(), DOMAIN)
    for node in nodes:
        node.domain = _STANDARD_DOMAIN
        _unfuse(node)
    return bool(nodes)


def _unfuse(conv: ir.Node) -> None:
    graph, result = conv.graph, conv.outputs[0]
    assert graph is not None

    def before(
        op_type: str, inputs: Sequence[ir.Value | None], count: int = 1, **attributes: int
    ) -> Sequence[ir.Value]:
        outputs = [ir.val(f"{result.name}/{op_type}_{index}") for index in range(count)]
        graph.insert_before(conv, ir.node(op_type, inputs, attributes, outputs=outputs))
        return outputs

    if _pop_flag(conv, "mask_in_offset"):
        *halves, logits = before("Split", [conv.inputs[2]], 3, axis=1, num_outputs=3)
        conv.resize_inputs(5)
        conv.replace_input_with(2, *before("Concat", halves, axis=1))
        conv.replace_input_with(4, *before("Sigmoid", [logits]))
    if _pop_flag(conv, "relu"):
        activated = ir.val(result.name, type=result.type, shape=result.shape)
        result.name = f"{result.name}/before_relu"
        result.replace_all_uses_with(activated, replace_graph_outputs=True)
        graph.insert_after(conv, ir.node("Relu", [result], outputs=[activated]))


def _pop_flag(node: ir.Node, name: str) -> bool:
    return name in node.attributes and bool(node.attributes.pop(name).as_int())


def _inline_functions_holding(model: ir.Model, domain: str) -> None:
    """A function's types and attributes are only known where it is called."""
    holders: set[ir.OperatorIdentifier] = set()

    def holds(function: ir.Function) -> bool:
        nodes = list(function.all_nodes())
        return bool(convolutions(nodes, domain)) or any(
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
