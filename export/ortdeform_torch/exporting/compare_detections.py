"""Comparing ONNX Runtime's detections with eager's, as sets. Each field has a row for each."""

from collections.abc import Mapping

import torch
from torch import Tensor

from .compare import CHAOS, compare_tensors, describe_excess, expect_within_ceiling
from .errors import ParityError, RoundingError
from .tolerance import Tolerance, differences

Fields = Mapping[str, Tensor]

_TIE_ULPS = 16
_SAME_BOX = 0.05  # Of its longer side.


class DetectionSpread:
    """How far rounding was seen to move each detection, and which it made come or go."""

    def __init__(self, boxes: str = "boxes") -> None:
        self._boxes = boxes
        self.moved: dict[str, Tensor] = {}
        self.unsettled: set[int] = set()
        self.newcomers = 0

    def add(self, expected: Fields, rounded: Fields) -> None:
        labels = [
            n for n, field in expected.items() if field.dim() == 1 and not field.is_floating_point()
        ]
        free = torch.ones(len(rounded[self._boxes]), dtype=torch.bool)
        for row, box in enumerate(expected[self._boxes]):
            distances = _row_gaps(rounded[self._boxes], box).masked_fill(~free, torch.inf)
            for name in labels:
                distances[rounded[name] != expected[name][row]] = torch.inf
            if not (
                distances
                <= _SAME_BOX * float(box.flatten()[-2:].sub(box.flatten()[:2]).abs().max())
            ).any():
                self.unsettled.add(row)
                continue
            free[twin := distances.argmin()] = False
            for name, field in expected.items():
                if rounded[name].shape[1:] == field.shape[1:]:
                    moved = self.moved.setdefault(name, torch.zeros(field.shape))
                    change = differences(rounded[name][twin], field[row]).nan_to_num(0, 0)
                    moved[row] = torch.maximum(moved[row], change)
        self.newcomers = max(self.newcomers, int(free.sum()))


def compare_detections(
    actual: Fields,
    expected: Fields,
    scores: str,
    tolerance: Tolerance,
    spread: DetectionSpread | None = None,
) -> dict[str, float]:
    """Pair them up, and return each field's largest difference in a pair.

    One may stay unpaired if its score is tied, because sorting and non-maximum suppression may then
    keep either, or if rounding alone makes it come or go.
    """
    for name, field in expected.items():
        if actual[name].shape[1:] != field.shape[1:] or len(actual[name]) != len(actual[scores]):
            compare_tensors(f"output {name!r}", actual[name], field, tolerance)
    spread = spread or DetectionSpread()
    allowed = {
        name: tolerance.allowed(field, spread.moved.get(name, torch.zeros(())))
        for name, field in expected.items()
    }
    largest, missed, spare = _pair_up(actual, expected, allowed)

    noise = 2 * largest[scores]
    missed = [
        r
        for r in missed
        if not _is_tied(expected[scores][r], expected[scores], actual[scores], noise)
    ]
    spare = [
        r for r in spare if not _is_tied(actual[scores][r], actual[scores], expected[scores], noise)
    ]
    if wrong := [row for row in missed if row not in spread.unsettled]:
        raise ParityError(_describe_miss(actual, expected, wrong[0], scores, allowed))
    if len(spare) > max(spread.newcomers, len(missed)):
        score = actual[scores][spare[0]]
        raise ParityError(f"output {scores!r} has a detection at {score:.6g} that eager has not")
    if 2 * len(missed) > len(expected[scores]) > 1:
        raise RoundingError(
            f"{len(missed)} of {len(expected[scores])} detections differ, but {CHAOS}"
        )
    for name, field in expected.items():
        expect_within_ceiling(f"output {name!r}", largest[name], tolerance.ceiling(field))
    return largest


def _pair_up(
    actual: Fields, expected: Fields, allowed: Fields
) -> tuple[dict[str, float], list[int], list[int]]:
    """The largest differences, and the rows that are left over of `expected` and of `actual`."""
    cheapest_first = sorted(expected, key=lambda name: expected[name].numel())
    largest, missed = dict.fromkeys(expected, 0.0), []
    free = torch.ones(len(actual[cheapest_first[0]]), dtype=torch.bool)
    for row in range(len(expected[cheapest_first[0]])):
        fits = free.nonzero().flatten()
        for name in cheapest_first:
            excess = differences(actual[name][fits], expected[name][row]) > allowed[name][row]
            fits = fits[~excess.reshape(len(fits), expected[name][row].numel()).any(dim=1)]
        if len(fits) == 0:
            missed.append(row)
            continue
        free[fits[0]] = False
        for name, field in expected.items():
            largest[name] = max(largest[name], float(_row_gaps(actual[name][fits[:1]], field[row])))
    return largest, missed, free.nonzero().flatten().tolist()


def _is_tied(score: Tensor, own: Tensor, others: Tensor, noise: float) -> bool:
    """Whether the other side kept an equal score, and either could have stood for the other.

    Scores are equal if they are within rounding, or within the `noise` seen between the two sides.
    """
    margin = max(noise, _TIE_ULPS * torch.finfo(score.dtype).eps * float(score.abs()))
    own_ties, other_ties = (int((differences(s, score) <= margin).sum()) for s in (own, others))
    # The last place may be tied with a detection that was cut off. A lone detection is not last.
    is_last = len(own) == len(others) > 1 and float(score - own.min()) <= margin
    return other_ties > 0 and (max(own_ties, other_ties) > 1 or is_last)


def _describe_miss(actual: Fields, expected: Fields, row: int, scores: str, allowed: Fields) -> str:
    detection = f"eager's detection with score {expected[scores][row]:.6g}"
    if len(actual[scores]) == 0:
        return f"output {scores!r} is empty, and lacks {detection}"
    gaps = [_row_gaps(actual[name], field[row]) for name, field in expected.items()]
    nearest = torch.stack(gaps).sum(dim=0).argmin()
    misses = [
        describe_excess(
            f"output {name!r}", differences(actual[name][nearest], field[row]), allowed[name][row]
        )
        for name, field in expected.items()
    ]
    causes = " and ".join(filter(None, misses)) or "all is taken"
    return f"nothing matches {detection}; for the nearest, {causes}"


def _row_gaps(rows: Tensor, row: Tensor) -> Tensor:
    gaps = differences(rows, row).reshape(len(rows), row.numel())
    return gaps.amax(dim=1).double() if row.numel() else gaps.sum(dim=1).double()
