"""How far a value may lie from eager's."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

_MARGIN = 2  # On the largest change that was seen.


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float
    is_stated: bool = False
    """The user's own is a promise about the file, which no rounding excuses."""

    @classmethod
    def for_types(
        cls, types: Collection[torch.dtype], rtol: float | None, atol: float | None
    ) -> "Tolerance":
        default = cls(1e-2, 1e-3) if torch.float16 in types else cls(5e-4, 1e-5)
        return cls(
            default.rtol if rtol is None else rtol,
            default.atol if atol is None else atol,
            is_stated=(rtol, atol) != (None, None),
        )

    def allowed(self, expected: Tensor, moved: Tensor, by_channel: bool = False) -> Tensor:
        """For each value by its own size, since scores, boxes and sentinels share tensors. `moved`
        is how far rounding was seen to move it. A layer's channel has sums of one kind, and can
        go by its largest."""
        if not expected.is_floating_point():
            return torch.where(moved > 0, torch.inf, 0).expand(expected.shape)
        sizes = _sizes(expected)
        if by_channel and sizes.numel():
            others = [axis for axis in range(sizes.dim()) if axis != 1]
            sizes = sizes.amax(others, keepdim=True).expand(sizes.shape)
        return self.atol + self.rtol * sizes + _MARGIN * moved

    def ceiling(self, expected: Tensor) -> float:
        if not (self.is_stated and expected.is_floating_point()):
            return torch.inf
        return self.atol + self.rtol * largest(_sizes(expected))


def differences(actual: Tensor, expected: Tensor) -> Tensor:
    """Equal infinities and NaNs differ by 0, and a NaN from anything else by infinity."""
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    gaps = (_wide(actual) - _wide(expected)).abs().nan_to_num(torch.inf, torch.inf)
    return gaps.masked_fill(same, 0)


def largest(values: Tensor) -> float:
    return float(values.max()) if values.numel() else 0.0


def _sizes(values: Tensor) -> Tensor:
    return _wide(values).nan_to_num(0, 0, 0).abs()


def _wide(values: Tensor) -> Tensor:
    return values.to(
        torch.float32 if values.dtype in (torch.float32, torch.float16) else torch.float64
    )
