"""Comparing one of ONNX Runtime's tensors with eager's."""

import torch
from torch import Tensor

from .errors import ParityError, RoundingError
from .tolerance import Tolerance, differences, largest

_GROSS = 0.1
CHAOS = (
    "rounding alone changes PyTorch's own result as much, so the file cannot be checked. That is "
    "usual with untrained weights, or on a blank or noisy picture"
)


class Spread:
    """How far rounding was seen to move each value of a tensor."""

    def __init__(self) -> None:
        self.moved, self.changes_shape = torch.zeros(()), False

    def add(self, expected: Tensor, rounded: Tensor) -> None:
        if rounded.shape == expected.shape:
            self.moved = torch.maximum(self.moved, differences(rounded, expected).nan_to_num(0, 0))
        else:
            self.changes_shape = True


def compare_tensors(
    name: str,
    actual: Tensor,
    expected: Tensor,
    tolerance: Tolerance,
    spread: Spread | None = None,
    by_channel: bool = False,
) -> float:
    """Return the largest difference, or raise if any is too large."""
    spread = spread or Spread()
    if actual.shape != expected.shape:
        fault = f"{name} has shape {list(actual.shape)}, not {list(expected.shape)}"
        raise RoundingError(f"{fault}, but {CHAOS}") if spread.changes_shape else ParityError(fault)
    gaps, allowed = (
        differences(actual, expected),
        tolerance.allowed(expected, spread.moved, by_channel),
    )
    difference = largest(gaps)
    if spread.moved.any():  # First, as among chaotic values some exceed their spread by chance.
        beyond_tolerance = gaps > tolerance.allowed(expected, torch.zeros(()), by_channel)
        excused = beyond_tolerance & (gaps <= allowed)
        gross = excused & (gaps > _GROSS * expected.float().abs())
        if 2 * gross.sum() > expected.numel():
            raise RoundingError(f"{name} differs by {difference:.3g}, but {CHAOS}")
    if excess := describe_excess(name, gaps, allowed):
        raise ParityError(excess)
    expect_within_ceiling(name, difference, tolerance.ceiling(expected))
    return difference


def describe_excess(name: str, gaps: Tensor, allowed: Tensor) -> str | None:
    """The largest difference among those that are too large."""
    if not (is_over := gaps > allowed).any():
        return None
    worst = gaps.masked_fill(~is_over, 0).argmax()
    gap, limit = (float(values.flatten()[worst]) for values in (gaps, allowed))
    return f"{name} differs by {gap:.3g}, where {limit:.3g} is allowed"


def expect_within_ceiling(name: str, difference: float, ceiling: float) -> None:
    if difference > ceiling:
        raise RoundingError(
            f"{name} differs by {difference:.3g}, where {ceiling:.3g} is allowed. That is no more "
            "than rounding does in this model: raise rtol or atol, or leave both out"
        )
