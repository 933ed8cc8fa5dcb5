"""Conv(X, W, B) = FusedConv(X, W, B), and MatMul(X, W) = Gemm(X, W) = Linear(X, W)

That holds for constant weights in float32, and for a Gemm that scales nothing.
"""

from collections.abc import Sequence

import onnx_ir as ir

from ..helpers.editing import make_ours
from ..helpers.reading import input_at, is_standard, stored_weights, window_of

_WINDOW_ATTRIBUTES = ("dilations", "group", "kernel_shape", "pads", "strides")
# With fewer, gathering and rounding the inputs costs what the narrower product saves.
FEWEST_INPUTS = 16


def convert_plain_layer(node: ir.Node) -> bool:
    if not is_standard(node, "Conv", "Gemm", "MatMul") or len(node.inputs) < 2:
        return False
    weights = stored_weights(node, node.inputs[1])
    if weights is None or weights.size == 0:
        return False
    shape = weights.shape.numpy()
    return _convert_conv(node, shape) if node.op_type == "Conv" else _convert_product(node, shape)


def _convert_conv(conv: ir.Node, shape: Sequence[int]) -> bool:
    if len(shape) != 4 or window_of(conv) is None or shape[1] < FEWEST_INPUTS:
        return False
    attributes = {
        name: conv.attributes[name] for name in _WINDOW_ATTRIBUTES if name in conv.attributes
    }
    inputs = dict(zip(("X", "W", "B"), conv.inputs, strict=False))
    make_ours(conv, "FusedConv", inputs, attributes)
    return True


def _convert_product(product: ir.Node, shape: Sequence[int]) -> bool:
    settings, addend = product.attributes, input_at(product, 2)
    is_transposed = bool(settings.get_int("transB"))
    scales = settings.get_float("alpha", 1.0), settings.get_float("beta", 1.0)
    if len(shape) != 2 or scales != (1, 1) or settings.get_int("transA"):
        return False
    channels, outputs = shape[::-1] if is_transposed else shape
    if channels < FEWEST_INPUTS:
        return False
    bias = stored_weights(product, addend)
    is_bias = bias is not None and bias.shape.numpy() == (outputs,)
    inputs = {
        "X": product.inputs[0],
        "W": product.inputs[1],
        "B" if is_bias else "residual": addend,
    }
    make_ours(product, "Linear", inputs, {"transposed": 1} if is_transposed else {})
    return True
