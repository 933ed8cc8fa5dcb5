"""Deformable pooling from a feature pyramid, for torchvision's detectors."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torchvision.ops import MultiScaleRoIAlign, poolers

from .layers import DeformRoIPool
from .operators.deform_roi_pool import as_aligned


class MultiScaleDeformRoIPool(nn.Module):
    """A drop-in for the given `MultiScaleRoIAlign`. All levels share one offset branch."""

    def __init__(self, plain: MultiScaleRoIAlign, channels: int) -> None:
        super().__init__()
        self.featmap_names = plain.featmap_names
        self.output_size = plain.output_size
        self.canonical_scale, self.canonical_level = plain.canonical_scale, plain.canonical_level
        self.scales, self.map_levels = plain.scales, plain.map_levels
        self.pool = DeformRoIPool(channels, self.output_size, sampling_ratio=plain.sampling_ratio)

    def forward(
        self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> Tensor:
        maps = [features for name, features in x.items() if name in self.featmap_names]
        images = [torch.full_like(own[:, :1], index) for index, own in enumerate(boxes)]
        rois = torch.cat([torch.cat(images), torch.cat(boxes)], dim=1)
        if self.scales is None:  # Each map's stride is taken to be a power of two.
            height = max(int(shape[0]) for shape in image_shapes)
            levels = [round(math.log2(height / int(features.shape[-2]))) for features in maps]
            self.scales = [2.0**-level for level in levels]
            canon = self.canonical_scale, self.canonical_level
            self.map_levels = poolers.LevelMapper(levels[0], levels[-1], *canon)
        if len(maps) == 1:
            return self._pool_level(maps[0], rois, self.scales[0])

        return pool_by_level(
            rois,
            self.map_levels(boxes),
            len(maps),
            lambda level, own: self._pool_level(maps[level], own, self.scales[level]),
        )

    def _pool_level(self, features: Tensor, rois: Tensor, scale: float) -> Tensor:
        pooled: Tensor = self.pool(features, as_aligned(rois, scale), scale)
        return pooled


def pool_by_level(
    rois: Tensor,
    levels: Tensor,
    count: int,
    pool: Callable[[int, Tensor], Tensor],
    wanted: int | None = None,
) -> Tensor:
    """Give each of `count` levels its RoIs, and put the first `wanted` results in order."""
    members = [torch.where(levels == level)[0] for level in range(count)]
    pooled = [pool(level, rois[indices]) for level, indices in enumerate(members)]
    return torch.cat(pooled).index_select(0, torch.cat(members).argsort()[:wanted])
