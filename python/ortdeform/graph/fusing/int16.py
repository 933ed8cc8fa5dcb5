"""Layer(...) is about Layer<int16 = 1>(...), for deformable, plain and linear layers alike.

They become the CPU's fused operators, which take over what ONNX Runtime would have fused. The
weights stay in float32 in the file.
"""

from collections import Counter
from collections.abc import Callable

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ...operators import DOMAIN, DOMAIN_VERSION
from ...operators.cpu_forms import Activation
from ..converting.plain_layers import convert_plain_layer
from ..converting.transposed_conv import split_into_phases
from ..helpers.editing import inline_functions_holding
from ..helpers.reading import input_of, is_convolution, is_standard, stored_weights
from ..helpers.shapes import infer_shapes
from ..report import Report
from .activation import fuse_activation
from .layout import keep_channels_last
from .narrow_groups import around_narrow_groups
from .residual import fuse_bias, fuse_residual
from .scale import fuse_scale

# With fewer, a deformable layer's time goes into sampling, and rounding only adds to it.
_FEWEST_INPUTS, _FEWEST_OUTPUTS = 16, 32
_PLAIN = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def use_int16(model: ir.Model, report: Report, may_fold_weights: bool = True) -> bool:
    inline_functions_holding(model, lambda node: is_standard(node, *_PLAIN))
    infer_shapes(model)  # ONNX Runtime cannot, through our nodes.
    for node in list(model.graph.all_nodes()) if may_fold_weights else ():
        split_into_phases(node, model.opset_imports.get("", 0))
    slower = around_narrow_groups(model.graph.all_nodes())
    nodes = (node for node in model.graph.all_nodes() if node not in slower)
    layers = [node for node in nodes if _convert_deformable(node, report) or _convert_plain(node)]
    if not layers:
        return False
    model.opset_imports.setdefault(DOMAIN, DOMAIN_VERSION)

    fusions: list[tuple[str, Callable[[ir.Node], bool]]] = [
        *[("a scale or bias", _fuse_scales)] * may_fold_weights,
        ("a scale or bias", fuse_bias),
        ("a residual sum", fuse_residual),
        ("an activation", fuse_activation),
    ]
    counts: Counter[str] = Counter()
    for layer in layers:
        if not layer.attributes.get_int("activation"):
            counts.update(name for name, fuse in fusions if fuse(layer))
    convs = {layer for layer in layers if layer.op_type != "Linear"}
    turned = sum(keep_channels_last(n, convs) for n in model.graph.all_nodes() if n in convs)
    RemoveUnusedNodesPass()(model)

    plain = sum(layer.op_type != "FusedDeformConv" for layer in layers)
    left = sum(is_standard(node, *_PLAIN) for node in model.graph.all_nodes())
    report.add("converted", None, f"{plain} of {plain + left} plain layers and products to int16")
    for name, count in counts.items():
        report.add("fused", None, f"{name} into {count} layers")
    if turned:
        report.add("converted", None, f"{turned} layers to channels-last")
    report.add("added", None, "nodes for CPU hosts: elsewhere, use the float32 file or `session`")
    return True


def _convert_plain(node: ir.Node) -> bool:
    if is_converted := convert_plain_layer(node):
        node.attributes.add(ir.AttrInt64("int16", 1))
    return is_converted


def _convert_deformable(conv: ir.Node, report: Report) -> bool:
    if not is_convolution(conv):
        return False
    weights = stored_weights(conv, input_of(conv, "W"))
    if weights is None or len(weights.shape) != 4:
        report.add("left", conv, "as it was: its weights are not constant float32")
        return False
    outputs, inputs, *_ = weights.shape.numpy()
    outputs //= max(conv.attributes.get_int("group", 1), 1)
    if inputs < _FEWEST_INPUTS or outputs < _FEWEST_OUTPUTS:
        narrow = f"it is too narrow to gain, at {inputs} inputs and {outputs} outputs to a group"
        report.add("left", conv, f"out of int16: {narrow}")
    else:
        conv.attributes.add(ir.AttrInt64("int16", 1))
        if not conv.attributes.get_int("int8"):
            report.add("converted", conv, "to int16")
    conv.op_type = "FusedDeformConv"
    if (relu := conv.attributes.pop("relu", None)) and relu.as_int():
        conv.attributes.add(ir.AttrInt64("activation", Activation.RELU.value))
    return True


def _fuse_scales(layer: ir.Node) -> bool:
    has_fused = False
    while fuse_scale(layer):
        has_fused = True
    return has_fused
