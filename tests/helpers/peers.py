"""The poolings as other projects compute them. The arguments are those of our nodes."""

import numpy as np
import pytest
import torch
import torchvision

from ortdeform.bench.engines import openvino_engine


def moved_roi_align(
    x, rois, offset, *, pooled_height, pooled_width, spatial_scale, sampling_ratio, gamma
):
    """Each bin is torchvision's RoIAlign of a box of its own."""
    counts, sides = np.array([pooled_width, pooled_height]), rois[:, 3:] - rois[:, 1:3]
    means = np.empty((len(rois), x.shape[1], pooled_height, pooled_width), np.float32)
    for row, column in np.ndindex(pooled_height, pooled_width):
        starts = rois[:, 1:3] + sides * ([column, row] / counts + gamma * offset[:, :, row, column])
        boxes = torch.tensor(np.hstack([rois[:, :1], starts, starts + sides / counts]))
        settings = 1, spatial_scale, sampling_ratio, True
        pooled = torchvision.ops.roi_align(torch.tensor(x).double(), boxes, *settings)
        means[:, :, row, column] = pooled[:, :, 0, 0]
    return means


def openvino_psroi_pool(
    x,
    rois,
    offset,
    *,
    output_dim,
    group_size,
    pooled_size,
    part_size,
    sample_per_part,
    spatial_scale,
    gamma,
):
    """OpenVINO has one bin for each group, so each bin gets a copy of its group's maps."""
    opset8 = pytest.importorskip("openvino.opset8")
    groups = np.arange(pooled_size) * group_size // pooled_size
    maps = x.reshape(len(x), output_dim, group_size, group_size, *x.shape[2:])
    maps = maps[:, :, groups][:, :, :, groups].reshape(len(x), -1, *x.shape[2:])

    def build(maps, rois, offset=None):
        return opset8.deformable_psroi_pooling(
            maps,
            rois,
            output_dim,
            spatial_scale,
            group_size=pooled_size,
            spatial_bins_x=sample_per_part,
            spatial_bins_y=sample_per_part,
            trans_std=gamma,
            part_size=part_size or pooled_size,
            offsets=offset,
        )

    given = [np.ascontiguousarray(array) for array in (maps, rois, offset) if array is not None]
    return openvino_engine(build, given, threads=1)().copy()
