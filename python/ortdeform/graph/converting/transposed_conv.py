"""ConvTranspose<strides = s>(X, W) = Slice(DepthToSpace<s>(Conv(X, W')))

An output pixel gets only the taps of its own phase, that is its place modulo s. So each of the
s * s phases is a plain convolution with every s-th tap, backwards. That needs a square kernel
whose side is a multiple of s.
"""

import numpy as np
import onnx_ir as ir

from ..helpers.editing import Inserter, new_constant, replace_nodes
from ..helpers.reading import constant_of, input_at, is_standard, stored_weights
from .plain_layers import FEWEST_INPUTS

_FIRST_OPSET_WITH_COMPUTED_SLICES = 10
_USUAL = {
    "auto_pad": "NOTSET",
    "dilations": (1, 1),
    "group": 1,
    "output_padding": (0, 0),
    "output_shape": (),
}
_END = np.iinfo(np.int64).max


def split_into_phases(node: ir.Node, opset: int) -> None:
    if not is_standard(node, "ConvTranspose") or opset < _FIRST_OPSET_WITH_COMPUTED_SLICES:
        return
    stored, given_bias = stored_weights(node, input_at(node, 1)), input_at(node, 2)
    strides, pads = (
        node.attributes.get_ints("strides", ()),
        node.attributes.get_ints("pads", [0] * 4),
    )
    is_usual = all(a.value == _USUAL.get(name, a.value) for name, a in node.attributes.items())
    if stored is None or not is_usual or (len(stored.shape), len(strides), len(pads)) != (4, 2, 4):
        return
    (channels, _, side, width), stride = stored.shape.numpy(), strides[0]
    if channels < FEWEST_INPUTS or not 1 < stride == strides[1] or side != width or side % stride:
        return
    weights, bias = constant_of(node.inputs[1]), constant_of(given_bias)
    if weights is None or (given_bias and bias is None) or min(pads) < 0:
        return

    taps = side // stride
    phases = weights.reshape(channels, -1, taps, stride, taps, stride)[:, :, ::-1, :, ::-1]
    filters = phases.transpose(3, 5, 1, 0, 2, 4).reshape(-1, channels, taps, taps)
    constants = [filters] if bias is None else [filters, np.tile(bias, stride**2)]
    insert = Inserter(node)
    sums = insert(
        "Conv", node.inputs[0], *(new_constant(node, c) for c in constants), pads=[taps - 1] * 4
    )
    result = insert("DepthToSpace", sums, blocksize=stride)
    if any(pads):
        result = insert("Slice", result, list(pads[:2]), [-pad or _END for pad in pads[2:]], [2, 3])
    replace_nodes(result, node)
