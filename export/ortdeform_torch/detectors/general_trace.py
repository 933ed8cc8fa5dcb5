"""A trace that holds for every picture, where the plain tracer keeps what its example did.

Detectors branch in a few habitual ways, of which one side is right for any input and the other is a
short cut. We take the general side. The check then shows that it gives the library's results.
"""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..exporting.branches import is_harmless
from ..exporting.decisions import (
    SIZES,
    DecisionLog,
    Origin,
    current_site,
    is_in_place,
    name_of,
    tensors_in,
)
from ..exporting.tracers import untraced
from ..operators.deform_roi_pool import roi_align
from .suppression import nms

_COMPARISONS = ("eq", "ne", "gt", "ge", "lt", "le")
_CONSTRUCTORS = ("as_tensor", "new_tensor", "tensor")


class Limit(int):
    """The most candidates that a step keeps. A trace takes it that there are more than that."""


class GeneralTrace(DecisionLog):
    def __init__(self) -> None:
        super().__init__()
        self._counts = WeakIdKeyDictionary()
        self._assumed = WeakIdKeyDictionary()  # The truth of `all()` and `any()`.
        self._views = WeakIdKeyDictionary()  # Their bases and indices.
        self._suppressions = WeakIdKeyDictionary()

    def pass_on(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        name = name_of(func)
        answer = self._general_side(name, *args)
        if answer is not None and not is_harmless(current_site()):
            return answer
        if rewritten := self._rewritten(func, name, args, kwargs):
            with self:
                return rewritten()
        if func is torch.ops.torchvision.nms:
            func = nms
        result = super().pass_on(func, *args, **kwargs)
        self._note(func, name, args, result)
        return result

    def _general_side(
        self, name: str, value: Any = None, other: Any = None, *_: Any
    ) -> bool | None:
        """There are boxes, more than are kept, some of them invalid, and padding is needed."""
        if not isinstance(value, Tensor):
            return None
        if name == "__bool__":
            return True if value in self._counts else self._assumed.get(value)
        if (relation := name.strip("_")) not in _COMPARISONS or not isinstance(other, int):
            return None
        is_a_margin = (
            relation == "gt" and value.dim() == 0 and self.origin_of(value) == Origin.SIZES
        )
        if isinstance(other, Limit) or (other == 0 and (is_a_margin or value in self._counts)):
            return bool(getattr(operator, relation)(sys.maxsize, other))
        return None

    def _rewritten(
        self, func: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Callable[[], Any] | None:
        """Other calls to the same effect, where the tracer would lose something of this one."""
        first = args[0] if args else None
        if func is torch.ops.torchvision.roi_align:
            features, rois, scale, height, width, ratio, aligned = args
            return lambda: roi_align(features, rois, (height, width), scale, ratio, aligned)
        if name in _CONSTRUCTORS and args and any(map(self.origin_of, tensors_in(args[-1]))):
            dtype = (
                first.dtype if name == "new_tensor" and first is not None else kwargs.get("dtype")
            )
            return lambda: _stacked(args[-1], dtype)
        if not isinstance(first, Tensor):
            return None
        if self.origin_of(first) == Origin.DATA_EVEN_IN_SHAPE:  # It may have no rows.
            if name in ("reshape", "view") and (shape := _stated_in_full(first, args[1:])):
                return lambda: first.reshape(shape)
            if func is F.adaptive_avg_pool2d and any(True for _ in tensors_in(args[1:])):
                return lambda: func(first, [int(side) for side in args[1]])  # Those of a RoI.
            if func is F.group_norm:
                return lambda: self._with_a_spare_row(func, *args, **kwargs)
        if name == "squeeze" and self.origin_of(first):
            return lambda: _squeezed(first, *args[1:], **kwargs)
        if is_in_place(name) and first in self._views and hasattr(first, name[:-1]):
            base, index = self._views[first]
            return lambda: _assigned(base, index, getattr(first, name[:-1])(*args[1:], **kwargs))
        if name == "__getitem__" and first in self._suppressions and _is_a_head(args[1]):
            boxes, scores, overlap = self._suppressions[first]
            return lambda: self._suppress(boxes, scores, overlap, args[1].stop)
        return None

    def _suppress(self, boxes: Tensor, scores: Tensor, overlap: float, most: int) -> Tensor:
        """Suppression is quadratic, so it should stop at as many as are wanted."""
        kept = nms(boxes, scores, overlap, most)
        self._origins[kept] = Origin.DATA_EVEN_IN_SHAPE
        return kept

    def _with_a_spare_row(
        self, func: Callable[..., Tensor], rows: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        more = torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])])
        self._origins[more] = Origin.DATA  # So that it is not rewritten again.
        result = func(more, *args, **kwargs)[:-1]
        self._origins[result] = Origin.DATA_EVEN_IN_SHAPE
        return result

    def _note(self, func: Callable[..., Any], name: str, args: Sequence[Any], result: Any) -> None:
        if name in SIZES:
            first_axis = args[1] if len(args) > 1 else 0
            for axis, count in enumerate(tensors_in(result), first_axis):
                self._counts[count] = True
                if axis:  # Boxes are selected along the first, and the others are as they were.
                    self._origins[count] = min(self.origin_of(count), Origin.SIZES)
        elif name in ("all", "any") and len(args) == 1 and self.origin_of(result) >= Origin.DATA:
            self._assumed[result] = name == "any"
        elif name == "__getitem__" and result is not args[0] and result._is_view():
            self._views[result] = args
        elif func is nms:
            self._suppressions[result] = args


def _stacked(values: Any, dtype: torch.dtype | None) -> Tensor:
    if isinstance(values, list | tuple):
        return torch.stack([_stacked(value, dtype) for value in values])
    if isinstance(values, Tensor):
        return values.to(dtype or values.dtype, copy=True)
    return torch.tensor(values, dtype=dtype)


def _stated_in_full(rows: Tensor, sizes: Sequence[Any]) -> list[Any] | None:
    """The shape without its -1, if that follows a count. Beside a 0 it could stand for any size."""
    shape = list(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], list | tuple) else sizes)
    unknown = [axis for axis, size in enumerate(shape) if isinstance(size, int) and size == -1]
    if not unknown or not isinstance(shape[0], Tensor):
        return None
    with untraced():
        shape[unknown[0]] = rows.numel() // -math.prod(map(int, shape))
    return shape


def _squeezed(tensor: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """The exporter cannot tell the rank after a `squeeze`, and then takes the example's sizes."""
    rank = tensor.dim()
    axes = range(rank) if dim is None else [dim] if isinstance(dim, int) else dim
    with untraced():
        of_one = sorted((axis % rank for axis in axes if tensor.shape[axis] == 1), reverse=True)
    for axis in of_one:
        tensor = tensor.select(axis, 0)
    return tensor


def _assigned(base: Tensor, index: Any, values: Tensor) -> Tensor:
    base[index] = values
    return values


def _is_a_head(index: Any) -> bool:
    is_a_slice = isinstance(index, slice) and index.start is None and index.step is None
    return is_a_slice and isinstance(index.stop, int) and index.stop > 0
