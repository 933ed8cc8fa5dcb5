"""Deformable position-sensitive RoI pooling, as in Deformable R-FCN."""

import torch
from torch import Tensor

from .node import expect_positive, expect_shape, exports_as, widen
from .pooling import split_rois, sum_samples

_OP_TYPE = "DeformPSRoIPool"


def deform_psroi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 4,
    spatial_scale: float = 1.0,
    gamma: float = 0.1,
) -> Tensor:
    """Average each RoI's bins from their own score maps, each moved by an offset.

    `input` is `[N, output_dim * group_size**2, H, W]`, and `rois` is `[R, 5]`, as (batch index,
    x1, y1, x2, y2). `offset` is `[R, 2*A, T, T]`: an x plane and a y plane for each of A offset
    classes, where T is `part_size`, or `pooled_size` if that is 0.
    """
    return _deform_psroi_pool_node(
        input,
        rois,
        offset,
        output_dim=output_dim,
        group_size=group_size,
        pooled_size=pooled_size,
        part_size=part_size,
        sample_per_part=sample_per_part,
        spatial_scale=float(spatial_scale),
        gamma=float(gamma),
    )


@exports_as(_OP_TYPE)
def _deform_psroi_pool_node(
    x: Tensor,
    rois: Tensor,
    offset: Tensor | None = None,
    *,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int,
    sample_per_part: int,
    spatial_scale: float,
    gamma: float,
) -> Tensor:
    part_size = part_size or pooled_size
    expect_positive(_OP_TYPE, output_dim=output_dim, group_size=group_size, pooled_size=pooled_size)
    expect_positive(_OP_TYPE, part_size=part_size, sample_per_part=sample_per_part)
    expect_shape(_OP_TYPE, "input", x, ["N", output_dim * group_size**2, "H", "W"])
    image, corners, real = split_rois(_OP_TYPE, x, rois)
    if offset is None:
        offset = corners.new_zeros(rois.shape[0], 2, part_size, part_size)
    classes = _offset_classes(offset, rois.shape[0], output_dim, part_size)
    batch, _, height, width = x.shape

    # Everything below broadcasts to [RoI, class, bin row, bin column, sample row, sample column].
    bins = torch.arange(pooled_size, device=x.device)
    samples = torch.arange(sample_per_part, device=x.device)
    cell = (bins.float() / pooled_size * part_size).long()  # Rounds in float32, as MXNet does.
    shifts = widen(offset)[:, :, cell][:, :, :, cell][..., None, None]
    x1, y1, x2, y2 = _round_half_away(corners).reshape(-1, 4, 1, 1, 1, 1, 1).unbind(1)

    def coordinates(low: Tensor, high: Tensor, at: Tensor, sample: Tensor, shift: Tensor) -> Tensor:
        start = low * spatial_scale - 0.5
        size = ((high + 1) * spatial_scale - 0.5 - start).clamp(min=0.1)
        bin_size = size / pooled_size
        return start + at * bin_size + gamma * size * shift + sample * (bin_size / sample_per_part)

    p, q = bins.reshape(-1, 1, 1, 1), bins.reshape(-1, 1, 1)
    ys = coordinates(y1, y2, p, samples[:, None], shifts[:, 1::2])
    xs = coordinates(x1, x2, q, samples, shifts[:, 0::2])
    inside = (ys >= -0.5) & (ys <= height - 0.5) & (xs >= -0.5) & (xs <= width - 0.5)
    inside = inside & real.reshape(-1, 1, 1, 1, 1, 1)

    # The channels that share an image, an offset class and a position form one plane.
    shared = output_dim // classes
    planes = x.reshape(batch, classes, shared, group_size**2, height, width)
    plane = image[:, None] * classes + torch.arange(classes, device=x.device)
    plane = plane[..., None, None, None, None] * group_size + p * group_size // pooled_size
    plane = plane * group_size + q * group_size // pooled_size

    plane, ys, xs, flat_inside = (t.expand_as(inside).flatten() for t in (plane, ys, xs, inside))
    counts = inside.sum(dim=(-2, -1))
    starts = torch.arange(counts.numel(), device=x.device) * sample_per_part**2
    sums = sum_samples(planes.movedim(2, -1), plane, ys, xs, flat_inside, starts)
    means = sums.reshape(*counts.shape, shared) / counts.clamp(min=1)[..., None]
    return means.movedim(-1, 2).flatten(1, 2).contiguous().to(x.dtype)


def _offset_classes(offset: Tensor, roi_count: int, output_dim: int, part_size: int) -> int:
    expect_shape(_OP_TYPE, "offset", offset, [roi_count, "2*A", part_size, part_size])
    classes, odd = divmod(offset.shape[1], 2)
    if odd or classes == 0 or output_dim % classes:
        raise ValueError(
            f"{_OP_TYPE}: offset has {offset.shape[1]} channels, "
            f"expected twice a divisor of output_dim ({output_dim})"
        )
    return classes


def _round_half_away(values: Tensor) -> Tensor:
    whole = values.trunc()
    return whole + (2 * (values - whole)).trunc()
