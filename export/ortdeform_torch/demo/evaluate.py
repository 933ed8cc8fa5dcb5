"""COCO average precision on scenes of held-out digits and photographs."""

import contextlib
import io
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor
from torchvision.ops import box_convert

from .detector import CLASS_NAMES
from .scenes import Scene, SceneMaker

SIZES = {"small": 32**2, "medium": 96**2, "large": math.inf}  # Up to these areas, as in COCO.


def unseen_scenes(count: int) -> list[Scene]:
    """Every other one is on a photograph as it is."""
    maker = SceneMaker("test", seed=0)
    return [
        maker.make(256, 384, 10, "collage" if index % 2 else "photograph") for index in range(count)
    ]


def average_precision(
    detect: Callable[[Tensor], Mapping[str, Tensor]], scenes: list[Scene]
) -> dict[str, float]:
    """Score a function from an image to its `boxes`, `labels` and `scores`."""
    truth, found = [], []
    for index, scene in enumerate(scenes):
        with torch.no_grad():
            detections = detect(scene.image)
        truth += _records(index, scene.boxes, scene.labels, torch.ones(len(scene.labels)))
        found += _records(index, detections["boxes"], detections["labels"], detections["scores"])

    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools narrates each step.
        evaluation = COCOeval(_dataset(truth, len(scenes)), _dataset(found, len(scenes)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    names = "AP", "AP50", "AP75", *SIZES
    return dict(zip(names, evaluation.stats[:6].tolist(), strict=True))


def _records(image: int, boxes: Tensor, labels: Tensor, scores: Tensor) -> list[dict[str, Any]]:
    rows = box_convert(boxes, "xyxy", "xywh").tolist(), labels.tolist(), scores.tolist()
    return [
        {"image_id": image, "bbox": box, "category_id": label, "score": score}
        for box, label, score in zip(*rows, strict=True)
    ]


def _dataset(records: list[dict[str, Any]], image_count: int) -> COCO:
    dataset = COCO()
    dataset.dataset = {
        "images": [{"id": image} for image in range(image_count)],
        "categories": [{"id": label} for label in range(1, len(CLASS_NAMES))],
        "annotations": [
            {**record, "id": number, "area": record["bbox"][2] * record["bbox"][3], "iscrowd": 0}
            for number, record in enumerate(records, start=1)
        ],
    }
    dataset.createIndex()
    return dataset
