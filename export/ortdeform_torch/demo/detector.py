"""The demo's Deformable Faster R-CNN, assembled from torchvision's detection parts."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead

from ..layers import DeformConv2d, DeformRoIPool

ASSETS = Path(__file__).parent / "assets"
WEIGHTS = ASSETS / "detector.pt"
CLASS_NAMES = ("background", *"0123456789")

_CHANNELS = 64
_STRIDE = 8
_BINS = 5
_HEAD_WIDTH = 128


def _stage(convolution: nn.Conv2d | DeformConv2d) -> nn.Sequential:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU())


def _backbone() -> nn.Sequential:
    plain = [(3, 16, 2), (16, 32, 2), (32, 32, 1), (32, _CHANNELS, 2), (_CHANNELS, _CHANNELS, 1)]
    backbone = nn.Sequential(
        *(_stage(nn.Conv2d(i, o, 3, stride, padding=1, bias=False)) for i, o, stride in plain),
        *(_stage(DeformConv2d(_CHANNELS, _CHANNELS, 3, padding=1, bias=False)) for _ in range(2)),
    )
    backbone.out_channels = _CHANNELS  # type: ignore[assignment]
    return backbone


class _BoxPool(nn.Module):
    """`DeformRoIPool`, called the way that torchvision's RoI heads call their pooling."""

    def __init__(self) -> None:
        super().__init__()
        self.pool = DeformRoIPool(_CHANNELS, _BINS, spatial_scale=1 / _STRIDE, sampling_ratio=2)

    def forward(self, features: dict[str, Tensor], boxes: list[Tensor], _sizes: object) -> Tensor:
        rois = torch.cat([F.pad(box, (1, 0), value=image) for image, box in enumerate(boxes)])
        pooled: Tensor = self.pool(features["0"], rois)
        return pooled


def build_detector(shorter_side: int = 256) -> FasterRCNN:
    """An untrained detector, which resizes each image so that its shorter side is as given."""
    detector = FasterRCNN(
        _backbone(),
        min_size=shorter_side,
        max_size=3 * shorter_side,
        rpn_anchor_generator=AnchorGenerator(((20, 34, 56),), ((1.0, 2.0),)),
        rpn_pre_nms_top_n_train=200,
        rpn_post_nms_top_n_train=48,
        rpn_pre_nms_top_n_test=600,
        rpn_post_nms_top_n_test=150,
        rpn_fg_iou_thresh=0.6,
        rpn_batch_size_per_image=64,
        box_head=TwoMLPHead(_CHANNELS * _BINS**2, _HEAD_WIDTH),
        box_predictor=FastRCNNPredictor(_HEAD_WIDTH, len(CLASS_NAMES)),
        box_nms_thresh=0.3,
        box_batch_size_per_image=24,
        box_positive_fraction=0.5,
    )
    # FasterRCNN's constructor accepts no pooling but its own.
    detector.roi_heads.box_roi_pool = _BoxPool()
    return detector


def trained_detector(weights: Path = WEIGHTS) -> FasterRCNN:
    detector = build_detector()
    detector.load_state_dict(torch.load(weights, weights_only=True))
    return detector.eval()
