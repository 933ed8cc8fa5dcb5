"""Finding the detections among a model's outputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Outputs = Mapping[str, NDArray[Any]]
Decoder = Callable[[Outputs, tuple[int, int]], tuple[ArrayLike, ArrayLike, ArrayLike]]
"""From the outputs by name and the input's height and width, to boxes (x1, y1, x2, y2) in the
input's pixels, scores and labels."""


def find_decoder(entries: Sequence[Any]) -> Decoder | None:
    names = {entry.name for entry in entries}
    if {"boxes", "scores", "labels"} <= names:
        return _select("boxes", "scores", "labels")
    if {"dets", "labels"} <= names:
        return decode_mmdeploy

    # `torch.onnx.export` numbers a torchvision detector's outputs, but keeps their order.
    kinds = [(entry.type, len(entry.shape)) for entry in entries[:3]]
    if kinds == [("tensor(float)", 2), ("tensor(int64)", 1), ("tensor(float)", 1)]:
        boxes, labels, scores = (entry.name for entry in entries[:3])
        return _select(boxes, scores, labels)
    return None


def decode_mmdeploy(outputs: Outputs, _: tuple[int, int]) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
    rows, labels = outputs["dets"], outputs["labels"]
    if rows.shape != (*labels.shape, 5):
        raise ValueError(f"dets has shape {list(rows.shape)}, expected {[*labels.shape, 5]}")
    is_real = (rows[..., 4] > 0) & (labels >= 0)  # The list is padded.
    return rows[is_real, :4], rows[is_real, 4], labels[is_real]


def _select(boxes: str, scores: str, labels: str) -> Decoder:
    return lambda outputs, _: (outputs[boxes], outputs[scores], outputs[labels])


def as_lists(
    boxes: ArrayLike, scores: ArrayLike, labels: ArrayLike
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.int64]]:
    """Without a batch axis, and in fixed types."""
    arrays = np.asarray(boxes, np.float32), np.asarray(scores, np.float32), np.asarray(labels)
    count, shapes = arrays[1].size, [list(array.shape) for array in arrays]
    if count and (shapes[0][-2:] != [count, 4] or arrays[2].size != count):
        raise ValueError(
            f"The boxes, scores and labels have shapes {shapes}, expected [N, 4], [N] and [N]"
        )
    return arrays[0].reshape(count, 4), arrays[1].ravel(), arrays[2].ravel().astype(np.int64)
