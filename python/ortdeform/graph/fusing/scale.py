"""s * DeformConv(X, W, offset, B) + t = DeformConv(X, s * W, offset, s * B + t)

Here s and t are constants with one value for each output channel. Batch normalisation is such a
pair, and a frozen one exports as a Mul and an Add.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ..helpers.editing import absorb, replace_constant
from ..helpers.reading import (
    constant_of,
    input_of,
    is_standard,
    only_reader,
    per_channel_constant,
)
from .scaling import scaled_weights

Affine = tuple[NDArray[Any], NDArray[Any]]


def fuse_scale(conv: ir.Node) -> bool:
    reader = only_reader(conv.outputs[0])
    if reader is None or conv.attributes.get_int("relu") or conv.op_type == "Linear":
        return False
    # Before the weights are read: that copies them, whenever a session opens.
    if not is_standard(reader, "BatchNormalization", "Mul", "Add"):
        return False
    weights = constant_of(input_of(conv, "W"))
    if weights is None or weights.ndim != 4:
        return False
    given_bias = input_of(conv, "B")
    bias = constant_of(given_bias) if given_bias else np.zeros(len(weights), weights.dtype)
    affine = _as_affine(reader, conv.outputs[0], len(weights))
    if bias is None or bias.shape != weights.shape[:1] or affine is None:
        return False

    scale, shift = affine
    with np.errstate(all="ignore"):
        folded = {"B": (scale * bias + shift).astype(bias.dtype)}
    if not np.isfinite(folded["B"]).all():  # float16 can overflow.
        return False
    if (scale != 1).any():
        if (scaled := scaled_weights(weights, scale)) is None:
            return False
        folded["W"] = scaled

    absorb(conv, reader)
    for name, array in folded.items():
        replace_constant(conv, name, array)
    return True


def _as_affine(node: ir.Node, operand: ir.Value, channels: int) -> Affine | None:
    if node.op_type == "BatchNormalization":
        return _batch_normalisation(node, channels)
    values = per_channel_constant(node.inputs[1 if node.inputs[0] is operand else 0], channels)
    if values is None:
        return None
    return (values, np.zeros(channels)) if node.op_type == "Mul" else (np.ones(channels), values)


def _batch_normalisation(node: ir.Node, channels: int) -> Affine | None:
    constants = [constant_of(value) for value in node.inputs[1:]]
    rows = [c.astype(np.float64) for c in constants if c is not None and c.shape == (channels,)]
    if len(rows) != 4 or len(node.outputs) != 1 or node.attributes.get_int("training_mode"):
        return None
    gain, shift, mean, variance = rows
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
        return scale, shift - scale * mean
