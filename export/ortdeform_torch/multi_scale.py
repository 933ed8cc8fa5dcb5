"""Deformable pooling from a feature pyramid, for torchvision's detectors."""

import torch
from torch import Tensor, nn
from torchvision.ops import MultiScaleRoIAlign
from torchvision.ops.poolers import _convert_to_roi_format, _filter_input, _setup_scales

from .layers import DeformRoIPool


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
        maps, rois = _filter_input(x, self.featmap_names), _convert_to_roi_format(boxes)
        if self.scales is None:
            self.scales, self.map_levels = _setup_scales(
                maps, image_shapes, self.canonical_scale, self.canonical_level
            )
        if len(maps) == 1:
            return self._pool_level(maps[0], rois, self.scales[0])

        levels = self.map_levels(boxes)
        members = [torch.where(levels == level)[0] for level in range(len(maps))]
        pooled = [
            self._pool_level(features, rois[indices], scale)
            for features, indices, scale in zip(maps, members, self.scales, strict=True)
        ]
        return torch.cat(pooled).index_select(0, torch.cat(members).argsort())

    def _pool_level(self, features: Tensor, rois: Tensor, scale: float) -> Tensor:
        """torchvision's detectors pool half a pixel further on, and from at least one pixel."""
        starts = rois[:, 1:3] + 0.5 / scale
        sizes = (rois[:, 3:] - rois[:, 1:3]).clamp(min=1 / scale)
        aligned = torch.cat([rois[:, :1], starts, starts + sizes], dim=1)
        pooled: Tensor = self.pool(features, aligned, scale)
        return pooled
