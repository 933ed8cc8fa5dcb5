"""Deformable convolution, v1 and v2, on torchvision's kernel or our faster form for the CPU."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torchvision
from torch import Tensor

from .cpu_convolution import convolve
from .node import exports_as, pair, widen

_TORCHVISIONS = torchvision.ops.deform_conv2d


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """Convolve with taps that `offset` moves and `mask` scales.

    The arguments are those of `torchvision.ops.deform_conv2d`: `offset` is `[N, 2*D*K, oH, oW]`
    in pixels, as (y, x) for each of D offset groups and K taps, and `mask` is `[N, D*K, oH, oW]`.
    Here a NaN offset samples nothing, and half precision is computed in float32.
    """
    return deform_conv_node(
        input,
        weight,
        offset,
        bias,
        mask,
        strides=pair(stride),
        pads=2 * pair(padding),
        dilations=pair(dilation),
    )


def _group_attributes(x: Tensor, weight: Tensor, offset: Tensor, *_: object) -> dict[str, int]:
    """The node's attributes that PyTorch leaves implicit in the shapes."""
    return {
        "group": int(x.shape[1] // weight.shape[1]),
        "offset_group": int(offset.shape[1] // (2 * weight.shape[2] * weight.shape[3])),
    }


def _on_kernel(
    kernel: Callable[..., Tensor],
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    strides: list[int],
    pads: list[int],
    dilations: list[int],
) -> Tensor:
    # torchvision reads out of bounds at a NaN offset, but takes an infinite one as outside.
    offset = offset.masked_fill(offset.isnan(), math.inf)
    output = kernel(
        widen(x),
        widen(offset),
        widen(weight),
        None if bias is None else widen(bias),
        strides,
        pads[:2],
        dilations,
        None if mask is None else widen(mask),
    )
    return output.to(x.dtype)


# An export is checked against torchvision's kernel, which may well be the model's own.
@exports_as("DeformConv", _group_attributes, functools.partial(_on_kernel, _TORCHVISIONS))
def deform_conv_node(x: Tensor, *inputs: Any, **attributes: Any) -> Tensor:
    """The other inputs are the weight, the offset, the bias and the mask."""
    # Tracers and compilers know torchvision's as one operator.
    is_traced = torch.jit.is_tracing() or torch.compiler.is_compiling()  # type: ignore[attr-defined, no-untyped-call]
    suits_ours = x.device.type == "cpu" and x.numel() > 0 and not is_traced
    return _on_kernel(convolve if suits_ours else _TORCHVISIONS, x, *inputs, **attributes)
