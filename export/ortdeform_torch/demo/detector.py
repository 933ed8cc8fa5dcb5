"""The paper's two detectors in small, assembled from torchvision's detection parts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor

from ..conversion import deformify
from .heads import BoxPool, PositionSensitivePool, Vote

ASSETS = Path(__file__).parent / "assets"
WEIGHTS = ASSETS / "detector.pt"
CLASS_NAMES = ("background", *"0123456789")

_CHANNELS = 64
STRIDE = 8
_BINS = 5
_HEAD_WIDTH = 128


@dataclass(frozen=True)
class Design:
    """The defaults are those of the shipped detector."""

    head: Literal["faster-rcnn", "r-fcn"] = "faster-rcnn"
    deformable_convolution: bool = True
    deformable_pooling: bool = True

    def plain(self) -> "Design":
        return Design(self.head, deformable_convolution=False, deformable_pooling=False)


def _backbone() -> nn.Sequential:
    stages = [(3, 16, 2), (16, 32, 2), (32, 32, 1), (32, _CHANNELS, 2)]
    stages += 3 * [(_CHANNELS, _CHANNELS, 1)]
    backbone = nn.Sequential(
        *(
            nn.Sequential(nn.Conv2d(i, o, 3, stride, 1, bias=False), nn.BatchNorm2d(o), nn.ReLU())
            for i, o, stride in stages
        )
    )
    backbone.out_channels = _CHANNELS  # type: ignore[assignment]
    return backbone


def _box_head() -> nn.Sequential:
    layers = (
        nn.Sequential(nn.Linear(inputs, _HEAD_WIDTH), nn.BatchNorm1d(_HEAD_WIDTH), nn.ReLU())
        for inputs in (_CHANNELS * _BINS**2, _HEAD_WIDTH)
    )
    return nn.Sequential(nn.Flatten(), *layers)


def build_detector(design: Design, shorter_side: int = 256) -> FasterRCNN:
    """An untrained detector, which resizes each image so that its shorter side is as given."""
    detector = FasterRCNN(
        _backbone(),
        min_size=shorter_side,
        max_size=3 * shorter_side,
        rpn_anchor_generator=AnchorGenerator(((20, 34, 58, 100),), ((1.3,),)),
        rpn_pre_nms_top_n_train=400,
        rpn_post_nms_top_n_train=128,
        rpn_pre_nms_top_n_test=1000,
        rpn_post_nms_top_n_test=150,
        rpn_fg_iou_thresh=0.5,
        rpn_batch_size_per_image=128,
        box_head=_box_head(),
        box_predictor=FastRCNNPredictor(_HEAD_WIDTH, len(CLASS_NAMES)),
        box_nms_thresh=0.3,
        box_batch_size_per_image=64,
        bbox_reg_weights=(5, 5, 2.5, 2.5),
        box_positive_fraction=0.5,
    )
    # FasterRCNN's constructor accepts no pooling but its own.
    heads, pooling = detector.roi_heads, (_CHANNELS, _BINS, 1 / STRIDE, design.deformable_pooling)
    if design.head == "r-fcn":
        heads.box_roi_pool = PositionSensitivePool(*pooling, _HEAD_WIDTH, len(CLASS_NAMES))
        heads.box_head, heads.box_predictor = nn.Identity(), Vote()
    else:
        heads.box_roi_pool = BoxPool(*pooling)
    if design.deformable_convolution:
        deformify(detector.backbone, "[56].0")
    return detector


def trained_detector(weights: Path = WEIGHTS, design: Design | None = None) -> FasterRCNN:
    detector = build_detector(design or Design())
    detector.load_state_dict(torch.load(weights, weights_only=True))
    return detector.eval()
