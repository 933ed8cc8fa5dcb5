"""Deformable convolution from PyTorch's own operators: gather the samples, and multiply.

An embedding bag does the gathering. `grid_sample` would take coordinates from -1 to 1, which rounds
them on a large map, and can move a whole one to the side that has another gradient.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .node import expect_positive, expect_shape

_NAME = "DeformConv"
_SAMPLES_AT_ONCE = 2**22  # A batch goes in parts of about this many values, or of one image.


def convolve(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    mask: Tensor | None,
) -> Tensor:
    """It takes what `torchvision.ops.deform_conv2d` takes."""
    expect_shape(_NAME, "input", x, ["N", "C", "H", "W"])
    expect_shape(_NAME, "weight", weight, ["M", "C / groups", "kH", "kW"])
    taps = regular_taps(x.shape[2:], weight.shape[2:], strides, pads, dilations).to(offset)
    _expect_fit(x, weight, offset, bias, mask, taps)
    groups = x.shape[1] // weight.shape[1]
    matrices = weight.unflatten(0, (groups, -1)).permute(0, 1, 3, 4, 2).flatten(2).mT

    images = max(1, _SAMPLES_AT_ONCE // (x.shape[1] * taps.numel() // 2))
    maps, offsets = x.split(images), offset.split(images)
    masks = [None] * len(maps) if mask is None else mask.split(images)
    # The samples are K times the input, so the backward pass gathers them again.
    parts = [
        checkpoint(_convolve_part, *part, matrices, taps, use_reentrant=False)
        for part in zip(maps, offsets, masks, strict=True)
    ]
    output = torch.cat(parts).contiguous()
    return output if bias is None else output + bias[:, None, None]


def regular_taps(*settings: Sequence[int]) -> Tensor:
    """From the map's size, the kernel's, the strides, the pads and the dilations, the (y, x) of
    each tap of each output pixel: `[K, 2, oH, oW]`."""
    axes = []
    for size, kernel, stride, pad, dilation in zip(*settings, strict=True):
        expect_positive(_NAME, kernel=kernel, stride=stride, dilation=dilation)
        if pad < 0:
            raise ValueError(f"{_NAME}: padding is {pad}, expected at least 0")
        outputs = (size + 2 * pad - dilation * (kernel - 1) - 1) // stride + 1
        expect_positive(_NAME, **{"the output's size": outputs})
        starts = torch.arange(outputs, device="cpu") * stride - pad
        axes.append(starts + dilation * torch.arange(kernel, device="cpu")[:, None])
    y, x = torch.broadcast_tensors(axes[0][:, None, :, None], axes[1][None, :, None, :])
    return torch.stack([y, x], dim=2).flatten(0, 1)


def _expect_fit(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    taps: Tensor,
) -> None:
    (batch, channels), (count, _, *plane) = x.shape[:2], taps.shape
    expect_shape(_NAME, "offset", offset, [batch, "2 * D * K", *plane])
    groups, offset_groups = channels // max(weight.shape[1], 1), offset.shape[1] // (2 * count)
    if groups < 1 or groups * weight.shape[1] != channels or weight.shape[0] % groups:
        raise ValueError(
            f"{_NAME}: weight has shape {list(weight.shape)}, expected equal groups of the "
            f"input's {channels} channels and of its own outputs"
        )
    if offset_groups < 1 or offset.shape[1] % (2 * count) or channels % offset_groups:
        raise ValueError(
            f"{_NAME}: offset has {offset.shape[1]} channels, expected {2 * count} times a divisor "
            f"of the input's {channels}"
        )
    if mask is not None:
        expect_shape(_NAME, "mask", mask, [batch, offset_groups * count, *plane])
    if bias is not None:
        expect_shape(_NAME, "bias", bias, weight.shape[:1])


def _convolve_part(
    x: Tensor, offset: Tensor, mask: Tensor | None, matrices: Tensor, taps: Tensor
) -> Tensor:
    samples = _sample(x, offset.unflatten(1, (-1, *taps.shape[:2])) + taps, mask)
    by_group = samples.flatten(0, 2).unflatten(2, (len(matrices), -1)).movedim(2, 0).flatten(2)
    with torch.autocast("cpu", enabled=False):
        sums = torch.unflatten(by_group @ matrices, 1, samples.shape[:3])
    return sums.permute(1, 0, 4, 2, 3).flatten(1, 2)


def _sample(x: Tensor, places: Tensor, mask: Tensor | None) -> Tensor:
    """From (y, x) as `[N, D, K, 2, oH, oW]`, to `[N, oH, oW, K, C]`."""
    (batch, channels, height, width), (_, offset_groups, count, _, *plane) = x.shape, places.shape
    pixels, weights = _corners(places, height, width)
    if mask is not None:
        weights = weights * mask.unflatten(1, (offset_groups, count))
    # A row of the table is one pixel of one offset group's map, which has a frame of zeros.
    table = F.pad(x.unflatten(1, (offset_groups, -1)).movedim(2, -1), (0, 0, 1, 1, 1, 1))
    maps = torch.arange(batch * offset_groups, device="cpu").view(batch, offset_groups, 1, 1, 1)
    rows = pixels + maps * ((height + 2) * (width + 2))

    def as_bags(corners: Tensor) -> Tensor:
        return corners.permute(1, 4, 5, 3, 2, 0).reshape(-1, 4)

    samples = F.embedding_bag(
        as_bags(rows), table.flatten(0, 3), mode="sum", per_sample_weights=as_bags(weights)
    )
    return samples.view(batch, *plane, count, channels)


def _corners(places: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """Each sample's four pixels on the framed map, and their weights, along a new first axis."""
    y, x = places.unbind(3)
    # At -1 a sample is 0, but as in torchvision it has the gradient of the side within.
    inside = (y >= -1) & (y < height) & (x >= -1) & (x < width)
    y, x = y.where(inside, 0), x.where(inside, 0)
    top, left = y.detach().floor(), x.detach().floor()
    down, across, pitch = y - top, x - left, width + 2
    top_left = (top.long() + 1) * pitch + left.long() + 1
    pixels = torch.stack([top_left + step for step in (0, 1, pitch, pitch + 1)])
    weights = torch.stack([a * b for a in (1 - down, down) for b in (1 - across, across)])
    return pixels * inside, weights  # Pixel 0 is of the frame, so no NaN in the map gets out.
