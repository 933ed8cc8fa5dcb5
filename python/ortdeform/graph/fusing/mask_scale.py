"""DeformConv(X, W, offset, B, s * mask) = DeformConv(X, s * W, offset, B, mask)

Here s is one constant, such as the 2 of a mask that is `2 * sigmoid`.
"""

import onnx_ir as ir

from ..helpers.editing import replace_constant, set_input
from ..helpers.reading import constant_of, input_of, is_standard, only_reader
from .scaling import scaled_weights


def fuse_mask_scale(conv: ir.Node) -> bool:
    mask = input_of(conv, "mask")
    product = mask.producer() if mask is not None and only_reader(mask) else None
    if product is None or not is_standard(product, "Mul"):
        return False
    for factor, unscaled in zip(product.inputs, reversed(product.inputs), strict=True):
        scale = constant_of(factor)
        if scale is None or scale.size != 1 or scale.ndim > 3:  # It must not add an axis.
            continue
        if (weights := constant_of(input_of(conv, "W"))) is None:
            return False
        if (scaled := scaled_weights(weights, scale.reshape(1))) is None:
            return False
        replace_constant(conv, "W", scaled)
        set_input(conv, "mask", unscaled)
        assert product.graph is not None
        product.graph.remove(product, safe=True)
        return True
    return False
