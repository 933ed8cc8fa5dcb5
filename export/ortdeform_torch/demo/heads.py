"""The two detectors' poolings, called the way that torchvision's RoI heads call theirs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..layers import DeformPSRoIPool, DeformRoIPool
from ..operators.deform_psroi_pool import deform_psroi_pool
from ..operators.deform_roi_pool import deform_roi_pool

_SAMPLES = 2  # Along each side of a bin.


def _as_rois(boxes: list[Tensor]) -> Tensor:
    return torch.cat([F.pad(box, (1, 0), value=image) for image, box in enumerate(boxes)])


class BoxPool(nn.Module):
    """Faster R-CNN's: it pools features, for fully connected layers to read."""

    def __init__(self, channels: int, bins: int, scale: float, deformable: bool) -> None:
        super().__init__()
        self.settings = bins, scale, _SAMPLES
        self.pool = DeformRoIPool(channels, *self.settings) if deformable else None

    def forward(self, features: dict[str, Tensor], boxes: list[Tensor], _sizes: object) -> Tensor:
        if self.pool is None:
            return deform_roi_pool(features["0"], _as_rois(boxes), None, *self.settings)
        pooled: Tensor = self.pool(features["0"], _as_rois(boxes))
        return pooled


class PositionSensitivePool(nn.Module):
    """R-FCN's: it pools each bin's scores and box corrections from maps made for that bin."""

    def __init__(
        self, channels: int, bins: int, scale: float, deformable: bool, width: int, classes: int
    ) -> None:
        super().__init__()
        self.neck = nn.Sequential(nn.Conv2d(channels, width, 1), nn.ReLU())
        self.score_maps = nn.Conv2d(width, classes * bins**2, 1)
        self.box_maps = nn.Conv2d(width, 4 * bins**2, 1)

        def pool(outputs: int, offset_classes: int) -> nn.Module:
            if not deformable:
                return _RegularPool(outputs, bins, scale)
            return DeformPSRoIPool(
                outputs,
                bins,
                sample_per_part=_SAMPLES,
                spatial_scale=scale,
                offset_classes=offset_classes,
                feature_channels=width,
            )

        # As in the paper, each class moves its own bins, and all classes share one box.
        self.score_pool, self.box_pool = pool(classes, classes), pool(4, 1)

    def forward(
        self, features: dict[str, Tensor], boxes: list[Tensor], _sizes: object
    ) -> tuple[Tensor, Tensor]:
        shared, rois = self.neck(features["0"]), _as_rois(boxes)
        return (
            self.score_pool(self.score_maps(shared), rois, shared),
            self.box_pool(self.box_maps(shared), rois, shared),
        )


class _RegularPool(nn.Module):
    def __init__(self, outputs: int, bins: int, scale: float) -> None:
        super().__init__()
        self.outputs, self.bins, self.scale = outputs, bins, scale

    def forward(self, maps: Tensor, rois: Tensor, _features: Tensor) -> Tensor:
        layout = self.outputs, self.bins, self.bins
        return deform_psroi_pool(
            maps, rois, None, *layout, sample_per_part=_SAMPLES, spatial_scale=self.scale
        )


class Vote(nn.Module):
    """R-FCN's prediction is the mean of its bins."""

    def forward(self, pooled: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        scores, corrections = (bins.mean(dim=(2, 3)) for bins in pooled)
        return scores, corrections.repeat(1, scores.shape[1])
