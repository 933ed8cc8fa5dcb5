"""`plot`: where a model's deformable layers look."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..detection.depth import expect_bit_depth
from ..detection.detections import ranked_detections
from ..detection.detector import DEFAULT_THRESHOLD
from ..detection.images import ImageSource, read_image
from ..detection.outputs import Decoder
from ..detection.preprocessing import Preprocessing
from ..library import needs_extra
from ..operators import POOLINGS
from ..storage.models import ModelSource
from .grids import Points
from .probe import Probe
from .queries import find_query
from .sampling import find_bins, stack_of, trace_taps

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_DEPTH = 3
_MAX_POINTS = 16
_USUAL_POINTS = np.array([[0.3, 0.3], [0.5, 0.5], [0.7, 0.7]])  # As shares of the picture.


def plot(
    model: ModelSource,
    image: ImageSource,
    points: Sequence[Sequence[float]] | None = None,
    *,
    detection: int = 0,
    layer: int = -1,
    depth: int = _MAX_DEPTH,
    offset_group: int = 0,
    preprocessing: Preprocessing | None = None,
    bit_depth: int | None = None,
) -> Figure:
    """Draw where the deformable layers sample `image`, beside where plain ones would.

    Args:
        points: Each is (x, y) in the image. By default, the centres of the best three detections,
            or three points on the diagonal.
        detection: The one whose RoI bins or attention query are drawn, by its rank. Without
            detections, the RoI or the query at the first point is drawn.
        layer: The deformable convolution to start from, by its index among them.
        depth: The most layers to trace back through.
        preprocessing, bit_depth: As for `Detector`.
    """
    with needs_extra("plot"):
        from .figure import draw

    if not 1 <= depth <= _MAX_DEPTH:
        raise ValueError(f"depth is {depth}, expected 1 to {_MAX_DEPTH}")
    expect_bit_depth(bit_depth)
    picture = read_image(image, bit_depth=bit_depth)
    probe = Probe(model, picture, preprocessing)
    decode: Decoder = probe.decode or (lambda *_: ([], [], []))
    boxes, scores, labels = ranked_detections(decode, probe.outputs, probe.input)
    if not 0 <= detection < max(len(boxes), 1):
        raise ValueError(f"detection is {detection}, but the model found {len(boxes)}")
    if points is None:
        centres = boxes[scores >= DEFAULT_THRESHOLD].reshape(-1, 2, 2).mean(axis=1)
        chosen = centres[: len(_USUAL_POINTS)] if len(centres) else _USUAL_POINTS * picture.size
    else:
        chosen = _checked(points, picture.size)

    stack = stack_of(probe, layer, depth)
    traces = [trace_taps(probe, stack, point, offset_group) for point in chosen if stack]
    bins = None
    if probe.nodes(*POOLINGS):
        box, label = (
            (boxes[detection], labels[detection]) if len(boxes) else (np.tile(chosen[0], 2), 0)
        )
        bins = find_bins(probe, box, int(label))
    query = None
    if probe.nodes("DeformAttention"):
        found = (boxes[detection], scores[detection]) if len(boxes) else None
        query = find_query(probe, chosen[0], found)
    if not traces and bins is None and query is None:
        raise ValueError("The model has no deformable convolution, and pooled no RoI with offsets")
    return draw(picture, traces, len(stack), bins, query)


def _checked(points: Sequence[Sequence[float]], size: tuple[int, int]) -> Points:
    chosen = np.asarray(points, np.float64)
    if chosen.shape[1:] != (2,) or not 1 <= len(chosen) <= _MAX_POINTS:
        raise ValueError(
            f"points has shape {list(chosen.shape)}, expected 1 to {_MAX_POINTS} (x, y)"
        )
    for point in chosen:
        if not ((point >= 0) & (point <= size)).all():
            raise ValueError(
                f"The point {point.tolist()} is off the image of {size[0]} x {size[1]}"
            )
    return chosen
