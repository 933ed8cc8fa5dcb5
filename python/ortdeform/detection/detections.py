"""What a detector finds, in the pixels of the picture."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .image_input import Prepared
from .masks import Masks, Pasting
from .outputs import Decoder, Outputs, as_lists, as_maps


class _Arrays(NamedTuple):
    boxes: NDArray[np.float32]
    """`[N, 4]`, as (x1, y1, x2, y2) in the pixels of the upright picture."""
    scores: NDArray[np.float32]
    labels: NDArray[np.int64]


class Detections(_Arrays):
    """The highest score first. It unpacks into `boxes, scores, labels`."""

    masks: Masks | None = None
    """If the model has them, a sequence that pastes each mask when it is indexed."""


def ranked_detections(
    decode: Decoder,
    outputs: Outputs,
    prepared: Prepared,
    threshold: float = -np.inf,
    pasting: Pasting | None = None,
) -> Detections:
    """Without a `pasting`, maps of the input's size cover the input, and others their boxes."""
    boxes, scores, labels, *masks = decode(outputs, prepared.size)
    boxes, scores, labels = as_lists(boxes, scores, labels)
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= threshold)]
    frames = (boxes[order] / (2 * prepared.scale)).astype(np.float32)
    inside = frames.clip(0, np.array(2 * prepared.picture_size, np.float32))
    found = Detections(inside, scores[order], labels[order])

    if masks:
        maps = as_maps(masks[0], len(scores))
        pasting = pasting or Pasting("input" if maps.shape[1:] == prepared.size else "box")
        if pasting.placement == "input":
            frames[:] = (0, 0, *np.divide(prepared.size[::-1], prepared.scale))
        found.masks = Masks([maps[row] for row in order], frames, prepared.picture_size, pasting)
    return found
