"""Comparing ONNX Runtime's results with eager's: tensors in order, and detections as sets."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from .errors import ParityError

_TIE_ULPS = 16


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float

    @classmethod
    def for_types(
        cls, types: Collection[torch.dtype], rtol: float | None, atol: float | None
    ) -> "Tolerance":
        default = cls(1e-2, 1e-3) if torch.float16 in types else cls(5e-4, 1e-5)
        return cls(default.rtol if rtol is None else rtol, default.atol if atol is None else atol)

    def allowed(self, expected: Tensor) -> float:
        """Relative to the largest value, since a sum's rounding does not shrink with the sum."""
        if not expected.is_floating_point():
            return 0.0
        return self.atol + self.rtol * _largest(expected.nan_to_num(0, 0, 0).abs())


def compare_tensors(name: str, actual: Tensor, expected: Tensor, tolerance: Tolerance) -> float:
    """Return the largest difference, or raise if it is too large."""
    if actual.shape != expected.shape:
        raise ParityError(f"{name} has shape {list(actual.shape)}, not {list(expected.shape)}")
    difference, allowed = _largest(_differences(actual, expected)), tolerance.allowed(expected)
    if difference > allowed:
        raise ParityError(f"{name} differs by {difference:.3g}, where {allowed:.3g} is allowed")
    return difference


def compare_detections(
    actual: Mapping[str, Tensor],
    expected: Mapping[str, Tensor],
    scores: str,
    tolerance: Tolerance,
) -> dict[str, float]:
    """Pair up two sets of detections, and return each field's largest difference in a pair.

    Each field has a row for each detection. One may stay unpaired only if its score is tied,
    because sorting and non-maximum suppression may then keep either.
    """
    for name, field in expected.items():
        if actual[name].shape[1:] != field.shape[1:] or len(actual[name]) != len(actual[scores]):
            compare_tensors(f"output {name!r}", actual[name], field, tolerance)
    allowed = {name: tolerance.allowed(field) for name, field in expected.items()}
    largest = dict.fromkeys(expected, 0.0)
    missed = []
    free = torch.ones(len(actual[scores]), dtype=torch.bool)

    for row, score in enumerate(expected[scores]):
        near = (free & (_differences(actual[scores], score) <= allowed[scores])).nonzero().flatten()
        gaps = {name: _row_gaps(actual[name][near], field[row]) for name, field in expected.items()}
        fits = torch.stack([gaps[name] <= allowed[name] for name in expected]).all(dim=0)
        if fits.any():
            match = int(fits.nonzero()[0])
            free[near[match]] = False
            largest = {name: max(largest[name], float(gaps[name][match])) for name in expected}
        else:
            missed.append(row)

    noise = 2 * largest[scores]
    for row in missed:
        if not _is_tied(expected[scores][row], expected[scores], actual[scores], noise):
            raise ParityError(_describe_miss(actual, expected, row, scores, allowed))
    for score in actual[scores][free]:
        if not _is_tied(score, actual[scores], expected[scores], noise):
            raise ParityError(
                f"output {scores!r} has a detection at {score:.6g} that eager has not"
            )
    return largest


def _is_tied(score: Tensor, own: Tensor, others: Tensor, noise: float) -> bool:
    """Whether the other side kept an equal score, and either could have stood for the other.

    Scores are equal if they are within rounding, or within the `noise` seen between the two sides.
    """
    margin = max(noise, _TIE_ULPS * torch.finfo(score.dtype).eps * float(score.abs()))
    own_ties, other_ties = (int((_differences(s, score) <= margin).sum()) for s in (own, others))
    # The last place may be tied with a detection that was cut off. A lone detection is not last.
    is_last = len(own) == len(others) > 1 and float(score - own.min()) <= margin
    return other_ties > 0 and (max(own_ties, other_ties) > 1 or is_last)


def _describe_miss(
    actual: Mapping[str, Tensor],
    expected: Mapping[str, Tensor],
    row: int,
    scores: str,
    allowed: Mapping[str, float],
) -> str:
    detection = f"eager's detection with score {expected[scores][row]:.6g}"
    if len(actual[scores]) == 0:
        return f"output {scores!r} is empty, and lacks {detection}"
    gaps = {name: _row_gaps(actual[name], field[row]) for name, field in expected.items()}
    nearest = int(torch.stack(list(gaps.values())).sum(dim=0).argmin())
    misses = [
        f"output {name!r} differs by {gap[nearest]:.3g}, where {allowed[name]:.3g} is allowed"
        for name, gap in gaps.items()
        if gap[nearest] > allowed[name]
    ]
    return f"nothing matches {detection}; for the nearest, {' and '.join(misses) or 'all is taken'}"


def _differences(actual: Tensor, expected: Tensor) -> Tensor:
    """Equal infinities and NaNs differ by 0, and a NaN from anything else by infinity."""
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    wide = torch.float32 if expected.dtype in (torch.float32, torch.float16) else torch.float64
    gaps = (actual.to(wide) - expected.to(wide)).abs().nan_to_num(torch.inf, torch.inf)
    return gaps.masked_fill(same, 0)


def _row_gaps(rows: Tensor, row: Tensor) -> Tensor:
    return _differences(rows, row).reshape(len(rows), row.numel()).amax(dim=1).double()


def _largest(values: Tensor) -> float:
    return float(values.max()) if values.numel() else 0.0
