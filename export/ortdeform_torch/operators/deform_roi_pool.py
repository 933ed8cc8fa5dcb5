"""Deformable RoI pooling in its aligned form: RoIAlign with one shift for each bin."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .node import expect_positive, expect_shape, exports_as, pair, widen
from .pooling import split_rois, sum_samples

_OP_TYPE = "DeformRoIPool"


def deform_roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: int | Sequence[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    """Average each RoI's bins, each moved by `gamma * offset` times the RoI's size.

    `rois` is `[R, 5]`, as (batch index, x1, y1, x2, y2), and `offset` is `[R, 2, PH, PW]`, as an
    x plane and a y plane. Without offsets this is `torchvision.ops.roi_align(aligned=True)`.
    """
    pooled_height, pooled_width = pair(output_size)
    return _deform_roi_pool_node(
        input,
        rois,
        offset,
        pooled_height=pooled_height,
        pooled_width=pooled_width,
        spatial_scale=float(spatial_scale),
        sampling_ratio=sampling_ratio,
        gamma=float(gamma),
    )


def as_aligned(rois: Tensor, spatial_scale: float) -> Tensor:
    """`roi_align(aligned=False)` pools half a pixel further on, and from at least one pixel."""
    starts = rois[:, 1:3] + 0.5 / spatial_scale
    sizes = (rois[:, 3:] - rois[:, 1:3]).clamp(min=1 / spatial_scale)
    return torch.cat([rois[:, :1], starts, starts + sizes], dim=1)


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: int | Sequence[int],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    pool_mode: str = "avg",
) -> Tensor:
    """Plain RoIAlign is this pooling without offsets, whose kernel is much the faster."""
    if pool_mode != "avg":
        raise ValueError(f"RoIAlign: pool_mode is {pool_mode!r}, and only 'avg' can be exported")
    boxes = rois if aligned else as_aligned(rois, spatial_scale)
    return deform_roi_pool(input, boxes, None, output_size, spatial_scale, max(sampling_ratio, 0))


@exports_as(_OP_TYPE)
def _deform_roi_pool_node(
    x: Tensor,
    rois: Tensor,
    offset: Tensor | None = None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    gamma: float,
) -> Tensor:
    expect_positive(_OP_TYPE, pooled_height=pooled_height, pooled_width=pooled_width)
    image, corners, real = split_rois(_OP_TYPE, x, rois)
    _, channels, height, width = x.shape
    offset_shape = [rois.shape[0], 2, pooled_height, pooled_width]
    if offset is None:
        offset = corners.new_zeros(offset_shape)
    expect_shape(_OP_TYPE, "offset", offset, offset_shape)

    left, top, right, bottom = (corners * spatial_scale - 0.5)[:, :, None, None].unbind(1)
    shift_x, shift_y = widen(offset).unbind(1)
    p = torch.arange(pooled_height, device=x.device)[:, None]
    q = torch.arange(pooled_width, device=x.device)[None, :]
    rows = _sample_axis(top, bottom, p, shift_y, gamma, sampling_ratio, height)
    columns = _sample_axis(left, right, q, shift_x, gamma, sampling_ratio, width)

    # Bins differ in their number of samples, so all samples are laid end to end.
    bins_per_roi = pooled_height * pooled_width
    counts = rows.visited * columns.visited * real.repeat_interleave(bins_per_roi)
    starts = counts.cumsum(0) - counts
    owner = torch.repeat_interleave(counts)
    rank = torch.arange(owner.shape[0], device=x.device) - starts[owner]
    ys = rows.coordinates(owner, rank // columns.visited[owner])
    xs = columns.coordinates(owner, rank % columns.visited[owner])
    inside = (ys >= -1) & (ys <= height) & (xs >= -1) & (xs <= width)

    sums = sum_samples(x.permute(0, 2, 3, 1), image[owner // bins_per_roi], ys, xs, inside, starts)
    means = sums / (rows.samples * columns.samples).clamp(min=1)[:, None]
    means = means.reshape(rois.shape[0], pooled_height, pooled_width, channels)
    return means.permute(0, 3, 1, 2).contiguous().to(x.dtype)


class _Axis(NamedTuple):
    """Each bin's samples along one axis. Only `visited` of them, from `first`, can be inside."""

    start: Tensor
    step: Tensor
    samples: Tensor
    first: Tensor
    visited: Tensor

    def coordinates(self, owner: Tensor, rank: Tensor) -> Tensor:
        start, step = self.start.index_select(0, owner), self.step.index_select(0, owner)
        return start + (self.first[owner] + rank + 0.5) * step


def _sample_axis(
    low: Tensor, high: Tensor, index: Tensor, shift: Tensor, gamma: float, ratio: int, length: int
) -> _Axis:
    size = high - low
    bin_size = size / index.numel()
    start = low + index * bin_size + gamma * size * shift
    if ratio > 0:
        samples = visited = torch.full_like(size, ratio)
    else:
        samples = bin_size.detach().ceil().nan_to_num(0, 0, 0).clamp(min=0)
        # Adaptive samples are over half a pixel apart, so no more than this many fit on the map.
        visited = samples.clamp(max=2 * length + 6)
    step = bin_size / samples.clamp(min=1)
    before_map = ((-1 - start) / step - 1).detach().floor().nan_to_num(0).clamp(min=0)
    first = before_map.minimum(samples - visited)
    fields = torch.broadcast_tensors(start, step, samples, first, visited.long())
    return _Axis(*(field.flatten() for field in fields))
