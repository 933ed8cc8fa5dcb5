"""Finding the detections among a model's outputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Outputs = Mapping[str, NDArray[Any]]
Decoder = Callable[[Outputs, tuple[int, int]], Sequence[ArrayLike]]
"""From the outputs by name and the input's height and width, to boxes (x1, y1, x2, y2) in the
input's pixels, scores, labels and, if there are any, the masks' maps of probabilities."""


def find_decoder(entries: Sequence[Any]) -> Decoder | None:
    names = {entry.name for entry in entries}
    if {"boxes", "scores", "labels"} <= names:
        return _select("boxes", "scores", "labels", "masks")
    if {"dets", "labels"} <= names:
        return decode_mmdeploy

    # `torch.onnx.export` numbers a torchvision detector's outputs, but keeps their order.
    kinds = [(entry.type, len(entry.shape)) for entry in entries[:3]]
    if kinds == [("tensor(float)", 2), ("tensor(int64)", 1), ("tensor(float)", 1)]:
        boxes, labels, scores = (entry.name for entry in entries[:3])
        return _select(boxes, scores, labels, entries[3].name if len(entries) == 4 else "")
    return None


def decode_mmdeploy(outputs: Outputs, size: tuple[int, int]) -> Sequence[ArrayLike]:
    rows, labels = outputs["dets"], outputs["labels"]
    if rows.shape != (*labels.shape, 5):
        raise ValueError(f"dets has shape {list(rows.shape)}, expected {[*labels.shape, 5]}")
    is_real = (rows[..., 4] > 0) & (labels >= 0)  # The list is padded.
    masks = [maps[is_real.ravel()] for maps in _masks_in(outputs.get("masks"), labels.size, size)]
    return rows[is_real, :4], rows[is_real, 4], labels[is_real], *masks


def _select(boxes: str, scores: str, labels: str, masks: str) -> Decoder:
    def decode(outputs: Outputs, size: tuple[int, int]) -> Sequence[ArrayLike]:
        maps = _masks_in(outputs.get(masks), outputs[scores].size, size)
        return outputs[boxes], outputs[scores], outputs[labels], *maps

    return decode


def _masks_in(output: NDArray[Any] | None, count: int, size: tuple[int, int]) -> list[NDArray[Any]]:
    """The output as maps, if it has one for each detection, square or of the input's size."""
    if output is None or not _has_maps(output, count):
        return []
    height, width = output.shape[-2:]
    return (
        [as_maps(output, count)] if height == width or (height, width) == size or not count else []
    )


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


def as_maps(masks: ArrayLike, count: int) -> NDArray[Any]:
    """Without an axis for the batch or the one channel."""
    maps = np.asarray(masks)
    if count == 0:
        return np.empty((0, 0, 0))
    if not _has_maps(maps, count):
        raise ValueError(f"The masks have shape {list(maps.shape)}, expected [{count}, H, W]")
    return maps.reshape(count, *maps.shape[-2:])


def _has_maps(array: NDArray[Any], count: int) -> bool:
    return array.shape[:-2] in ((count,), (count, 1), (1, count), (1, count, 1))
