"""How far one engine's outputs are from another's."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..detection.outputs import Decoder, Outputs, as_lists

_SAME_BOX_PIXELS = 1.0


@dataclass(frozen=True)
class TensorError:
    relative: float | None
    """The largest relative L2 error of an output, or None if their shapes differ."""

    @classmethod
    def between(cls, actual: Outputs, expected: Outputs) -> "TensorError":
        pairs = [(actual[name], x) for name, x in expected.items() if _is_floating(x)]
        if any(ours.shape != theirs.shape for ours, theirs in pairs):
            return cls(None)
        return cls(float(np.max([relative_error(*pair) for pair in pairs], initial=0)))

    def __str__(self) -> str:
        return "other shapes" if self.relative is None else f"{self.relative:.1e}"


@dataclass(frozen=True)
class BoxError:
    """Near ties reorder detections, so each is compared with the nearest of its label."""

    boxes: int
    """Those with at least half of the best score. A query that finds nothing may lie anywhere."""
    kept: int
    """Those that are still there, within a pixel."""
    pixels: float
    """The most that one of those has moved."""

    @classmethod
    def between(cls, actual: Sequence[ArrayLike], expected: Sequence[ArrayLike]) -> "BoxError":
        """Each begins with boxes, scores and labels."""
        ours, _, our_labels = as_lists(*actual[:3])
        theirs, scores, labels = as_lists(*expected[:3])
        counts = scores >= scores.max(initial=0) / 2
        moves = [
            np.abs(ours[our_labels == label] - box).max(axis=1).min(initial=np.inf)
            for box, label in zip(theirs[counts], labels[counts], strict=True)
        ]
        small = [float(move) for move in moves if move <= _SAME_BOX_PIXELS]
        return cls(len(moves), len(small), max(small, default=0))

    def __add__(self, other: "BoxError") -> "BoxError":
        return BoxError(
            self.boxes + other.boxes, self.kept + other.kept, max(self.pixels, other.pixels)
        )

    def __str__(self) -> str:
        return f"{self.kept} of {self.boxes} boxes, within {self.pixels:.1g} pixels"


def error_between(
    actual: Outputs, expected: Outputs, decode: Decoder | None, shapes: Mapping[str, Sequence[int]]
) -> TensorError | BoxError:
    """`shapes` are the inputs', of which a detector's first is its image."""
    if decode is not None:
        with contextlib.suppress(ValueError):  # Such as for a batch of pictures.
            *_, height, width = next(iter(shapes.values()))
            return BoxError.between(
                decode(actual, (height, width)), decode(expected, (height, width))
            )
    return TensorError.between(actual, expected)


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    exact = expected.astype(np.float64)
    return float(np.linalg.norm(actual - exact) / max(float(np.linalg.norm(exact)), 1e-300))


def _is_floating(output: NDArray[Any] | Sequence[Any]) -> bool:
    return isinstance(output, np.ndarray) and output.dtype.kind == "f"
