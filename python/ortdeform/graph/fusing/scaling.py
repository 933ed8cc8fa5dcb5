"""Multiplying a convolution's weights by a constant, where their type can hold the result."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def scaled_weights(weights: NDArray[Any], scale: NDArray[Any]) -> NDArray[Any] | None:
    """`scale` has one factor, or one for each filter. None if the result would lose precision."""
    if weights.ndim != 4 or weights.dtype.kind != "f":
        return None
    factors = scale.reshape(-1, 1, 1, 1)
    with np.errstate(all="ignore"):
        scaled: NDArray[Any] = (weights * factors.astype(np.float32)).astype(
            weights.dtype, copy=False
        )
    if not np.isfinite(scaled).all():
        return None
    has_vanishing = ((np.abs(scaled) < np.finfo(scaled.dtype).tiny) & (weights != 0)).any()
    return None if has_vanishing and _loses_a_channel(weights, factors, scaled) else scaled


def _loses_a_channel(weights: NDArray[Any], factors: NDArray[Any], scaled: NDArray[Any]) -> bool:
    """Some weights of any layer are too small for float16. All of one channel's must not be."""
    exact = weights.astype(np.float64) * factors
    errors, sizes = (np.square(part).sum(axis=(2, 3)) for part in (scaled - exact, exact))
    allowed = float(np.finfo(scaled.dtype).eps) ** 2
    return any((errors.sum(axis) > allowed * sizes.sum(axis)).any() for axis in (0, 1))
