"""DCNv3 (Wang and others, 2022) and DCNv4 (Xiong and others, 2024), which differ in packing."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ortdeform.graph.helpers.reading import Window

from .node import expect_positive, expect_shape, exports_as, pair, widen
from .sample_sums import sum_samples

_NAME = "DeformConvV3"


def deform_conv_v3(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None = None,
    kernel_size: int | Sequence[int] = 3,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    offset_scale: float = 1.0,
    remove_center: bool = False,
) -> Tensor:
    """For each pixel and group, the weighted sum of its K moved taps: `[N, oH, oW, C]`.

    Args:
        input: `[N, H, W, C]`.
        offset: `[N, oH, oW, G*K*2]`, as (x, y), with the taps column by column.
        mask: `[N, oH, oW, G*K]`, after any softmax. Without it `offset` is DCNv4's `offset_mask`,
            in which each group's K weights follow its offsets.
        offset_scale: It stretches the grid of taps as well as the offsets.
        remove_center: Leave out the middle tap.
    """
    return deform_conv_v3_node(
        input,
        offset,
        mask,
        kernel_shape=pair(kernel_size),
        strides=pair(stride),
        pads=2 * pair(padding),
        dilations=pair(dilation),
        group=int(groups),
        offset_scale=float(offset_scale),
        remove_center=int(remove_center),
    )


@exports_as(_NAME)
def deform_conv_v3_node(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None = None,
    *,
    kernel_shape: list[int],
    strides: list[int],
    pads: list[int],
    dilations: list[int],
    group: int,
    offset_scale: float,
    remove_center: int,
) -> Tensor:
    expect_positive(
        _NAME,
        groups=group,
        kernel_size=min(kernel_shape),
        stride=min(strides),
        dilation=min(dilations),
    )
    expect_shape(_NAME, "input", x, ["N", "H", "W", "C"])
    if x.shape[3] % group:
        raise ValueError(f"{_NAME}: groups is {group}, expected a divisor of {x.shape[3]} channels")
    plane = Window.of(kernel_shape, pads, strides, dilations).over(list(x.shape[1:3]))
    taps = _taps(kernel_shape, bool(remove_center), x.device)
    shifts, weights = _unpack(offset, mask, [x.shape[0], *plane], group, len(taps))

    def as_x_y(sizes: list[int]) -> Tensor:
        return shifts.new_tensor([sizes[1], sizes[0]])

    half = (as_x_y(dilations) * (as_x_y(kernel_shape) - 1)) // 2
    pixels = torch.cartesian_prod(*(torch.arange(n, device=x.device) for n in plane)).flip(1)
    centres = pixels * as_x_y(strides) - as_x_y(pads) + half
    places = centres[:, None, None] + offset_scale * (taps * as_x_y(dilations) - half + shifts)
    sums = sum_samples(x.unflatten(3, (group, x.shape[3] // group)), places, weights)
    return sums.reshape(x.shape[0], *plane, x.shape[3]).to(x.dtype).contiguous()


def _taps(kernel: list[int], remove_center: bool, device: torch.device) -> Tensor:
    height, width = kernel
    taps = [(column, row) for column in range(width) for row in range(height)]
    if remove_center:
        taps.remove((width // 2, height // 2))
    return torch.tensor(taps, device=device)


def _unpack(
    offset: Tensor, mask: Tensor | None, pixels: list[int], groups: int, taps: int
) -> tuple[Tensor, Tensor]:
    """As `[N, oH*oW, G, K, 2]` and `[N, oH*oW, G, K]`."""
    if mask is None:
        used = 3 * groups * taps
        rounded = used + -used % 8
        expect_shape(
            _NAME, "offset", offset, [*pixels, used if used in offset.shape[3:] else rounded]
        )
        offset, mask = offset[..., :used].unflatten(3, (groups, 3 * taps)).split(2 * taps, 4)
    else:
        expect_shape(_NAME, "offset", offset, [*pixels, 2 * groups * taps])
        expect_shape(_NAME, "mask", mask, [*pixels, groups * taps])
    shape = pixels[0], pixels[1] * pixels[2], groups, taps
    return widen(offset).reshape(*shape, 2), mask.reshape(shape)
