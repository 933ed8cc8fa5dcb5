"""Where a query of the last deformable attention sampled, in the picture's own pixels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..graph.helpers.reading import input_of
from .grids import Points
from .probe import ATTENTION_INPUTS, Probe
from .sampling import shares_to_picture

_SAME_SCORE = 1e-6


class Query(NamedTuple):
    number: int
    origins: Points
    """The reference points, from which it looks."""
    points: Points
    weights: NDArray[np.float64]
    """Each head's add up to 1, where they come from a softmax."""
    box: Points | None
    """That of its detection."""


def find_query(probe: Probe, point: Points, detection: tuple[Points, float] | None) -> Query:
    """The one that made the detection, of that box and score, or else the nearest to the point."""
    node = probe.nodes("DeformAttention")[-1]
    offsets, weights, origins, scales = (probe.given(input_of(node, n)) for n in ATTENTION_INPUTS)
    assert offsets is not None
    assert weights is not None
    shares = offsets.astype(np.float64) * (1 if scales is None else scales)
    shares = shares + (0 if origins is None else origins)
    count = weights.shape[1]
    if weights.size == 0:
        raise ValueError("The model's last deformable attention had no query")
    to_picture = shares_to_picture(probe, node)
    points = to_picture(shares[0].reshape(count, -1, 2))
    # Without reference points, a query's own points show where it is.
    centres = np.median(points, axis=1, keepdims=True)
    if origins is not None and origins.size > 1:
        centres = to_picture(np.broadcast_to(origins, shares.shape)[0].reshape(count, -1, 2))

    index = _query_with_score(probe, count, detection[1]) if detection else None
    box = detection[0] if detection and index is not None else None
    if index is None:
        distances = np.abs(centres[:, 0] - point).sum(axis=1)
        index = int(np.nan_to_num(distances, nan=np.inf).argmin())
    own = weights[0, index].reshape(weights.shape[2], -1).astype(np.float64)
    if node.attributes.get_int("softmax"):
        own = np.exp(own - np.logaddexp.reduce(own, axis=1, keepdims=True))
    is_real = np.isfinite(points[index]).all(axis=1)
    starts = np.unique(centres[index], axis=0)
    return Query(index, starts, points[index][is_real], own.flatten()[is_real], box)


def _query_with_score(probe: Probe, count: int, score: float) -> int | None:
    """Scores lie query by query, as logits or not, until a TopK puts them in order."""
    for values in (*map(probe.given, probe.ranked), *probe.own_outputs()):
        if values is not None and values.size and values.size % count == 0:
            by_query: NDArray[Any] = values.reshape(count, -1).astype(np.float64)
            for scores in (by_query, np.exp(-np.logaddexp(0, -by_query))):
                errors = np.nan_to_num(np.abs(scores - score), nan=1).min(axis=1)
                if errors.min() <= _SAME_SCORE:
                    return int(errors.argmin())
    return None
