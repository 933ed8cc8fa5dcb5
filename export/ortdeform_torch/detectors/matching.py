"""Pairing one picture's detections with another run's."""

import dataclasses
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .library import Found

PIXELS, SCORE, IOU = 0.5, 1e-3, 0.99


@dataclasses.dataclass(frozen=True)
class Agreement:
    matched: int = 0
    unmatched: int = 0
    """On whichever side has more of them."""
    box_error: float = 0.0
    """The largest in a matched pair, in the picture's pixels."""
    score_error: float = 0.0
    mask_iou: float = 1.0
    """The lowest in a matched pair."""
    first_miss: str = dataclasses.field(default="", repr=False)

    def __add__(self, other: Self) -> "Agreement":
        return Agreement(
            self.matched + other.matched,
            self.unmatched + other.unmatched,
            max(self.box_error, other.box_error),
            max(self.score_error, other.score_error),
            min(self.mask_iou, other.mask_iou),
            self.first_miss or other.first_miss,
        )


def match(actual: Found, expected: Found, size: tuple[int, int]) -> Agreement:
    """In a picture of that width and height, to which not every library clips its boxes."""
    ours, theirs = (found.boxes.clip(0, 2 * size) for found in (actual, expected))
    is_free, total = np.ones(len(ours), bool), Agreement()
    for row in np.argsort(-expected.scores):
        box_errors = np.abs(ours - theirs[row]).max(axis=1)
        score_errors = np.abs(actual.scores - expected.scores[row])
        distances = np.maximum(box_errors / PIXELS, score_errors / SCORE)
        distances[~is_free | (actual.labels != expected.labels[row])] = np.inf
        miss = "is missing"
        if np.isfinite(distances).any():
            twin = int(np.nanargmin(distances))
            pair = Agreement(1, 0, float(box_errors[twin]), float(score_errors[twin]))
            miss = f"is off by {pair.box_error:.2g} pixels and {pair.score_error:.2g} in score"
            if distances[twin] <= 1:
                iou = 1 if expected.masks is None else _iou(actual.masks[twin], expected.masks[row])
                miss = f"has a mask with an IoU of {iou:.3f}"
                if iou >= IOU:
                    is_free[twin] = False
                    total += dataclasses.replace(pair, mask_iou=iou)
                    continue
        total += Agreement(first_miss=f"{_named(expected, row)} {miss}")
    if is_free.any():
        total += Agreement(first_miss=f"{_named(actual, is_free.argmax())} is in the file alone")
    return dataclasses.replace(total, unmatched=max(len(ours), len(theirs)) - total.matched)


def _iou(one: NDArray[np.bool_], other: NDArray[np.bool_]) -> float:
    union = np.count_nonzero(one | other)
    return float(np.count_nonzero(one & other) / union) if union else 1.0


def _named(found: Found, row: Any) -> str:
    return f"the one with label {found.labels[row]} and score {found.scores[row]:.4g}"
