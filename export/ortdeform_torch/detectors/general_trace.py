"""A trace that takes the general side of a branch, where the tracer would take the example's.

Detectors branch in a few habitual ways, of which one side is right for any input and the other is a
short cut. The check then shows that the general side gives the library's results.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..exporting.branches import is_harmless
from ..exporting.decisions import SIZES, Origin, current_site, name_of, tensors_in
from .mended_trace import MendedTrace

_COMPARISONS = ("eq", "ne", "gt", "ge", "lt", "le")


class Limit(int):
    """The most candidates that a step keeps."""


class GeneralTrace(MendedTrace):
    """There are boxes, more than any `Limit`, some of them invalid, and padding is needed."""

    def __init__(self) -> None:
        super().__init__()
        self._counts = WeakIdKeyDictionary()
        self._assumed = WeakIdKeyDictionary()  # The truth of an `all()` or an `any()`.

    def pass_on(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        name = name_of(func)
        answer = self._general_side(name, *args[:2])
        if answer is not None and not is_harmless(current_site()):  # An assertion must hold.
            return answer
        result = super().pass_on(func, *args, **kwargs)
        if name in SIZES:
            self._note_counts(list(tensors_in(result)), *args[1:2])
        elif name in ("all", "any") and len(args) == 1 and self.origin_of(result) >= Origin.DATA:
            self._assumed[result] = name == "any"
        return result

    def _general_side(self, name: str, value: Any = None, other: Any = None) -> bool | None:
        if not isinstance(value, Tensor):
            return None
        if name == "__bool__":
            return True if value in self._counts else self._assumed.get(value)
        if (relation := name.strip("_")) not in _COMPARISONS or not isinstance(other, int):
            return None
        is_margin = relation == "gt" and value.dim() == 0 and self.origin_of(value) == Origin.SIZES
        if isinstance(other, Limit) or (other == 0 and (is_margin or value in self._counts)):
            return bool(getattr(operator, relation)(sys.maxsize, other))
        return None

    def _note_counts(self, counts: Sequence[Tensor], first_axis: int = 0) -> None:
        for axis, count in enumerate(counts, first_axis):
            self._counts[count] = True
            if axis:  # Boxes are selected along the first, and the others stay as they were.
                self._origins[count] = min(self.origin_of(count), Origin.SIZES)
