"""A trace that makes other calls to the same effect, where the exporter would spoil the model's."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..exporting.decisions import DecisionLog, Origin, is_in_place, name_of, tensors_in
from ..intrusions import base_of, untraced
from ..operators.deform_roi_pool import roi_align
from .suppression import nms

Mend = Callable[[], Any] | None

_CONSTRUCTORS = ("as_tensor", "new_tensor", "tensor")


class _Sort(NamedTuple):
    """Detectors sort all of their scores to keep the best thousand."""

    values: Tensor
    version: int
    descending: bool
    part: int
    """0 for the sorted values, and 1 for their indices."""

    def head(self, kept: slice) -> Tensor:
        return self.values.topk(self.values[kept].shape[0], largest=self.descending)[self.part]


class MendedTrace(DecisionLog):
    def __init__(self) -> None:
        super().__init__()
        self._views = WeakIdKeyDictionary()  # Each one's base and index.
        self._suppressions = WeakIdKeyDictionary()  # The arguments that each came from.
        self._sorted = WeakIdKeyDictionary()  # The sort that each came from.

    def pass_on(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if args and (mend := self._mend(func, args, kwargs)):
            with self:
                return mend()
        if func is torch.ops.torchvision.nms:
            result = super().pass_on(nms, *args)
            self._suppressions[result] = args
            return result
        result = super().pass_on(func, *args, **kwargs)
        if name_of(func) == "sort" and len(args) == 1 and args[0].dim() == 1:
            for part, tensor in enumerate(result):
                self._sorted[tensor] = _Sort(
                    args[0], args[0]._version, kwargs.get("descending", False), part
                )
        if name_of(func) == "__getitem__" and result is not args[0] and base_of(result) is not None:
            self._views[result] = args
        return result

    def _mend(self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Mend:
        name, first = name_of(func), args[0]
        if func is torch.ops.torchvision.roi_align:  # Ours is faster.
            features, rois, scale, height, width, ratio, aligned = args
            return lambda: roi_align(features, rois, (height, width), scale, ratio, aligned)
        if func is torch.linspace:
            return lambda: _spaced(*args, **kwargs)
        if name in _CONSTRUCTORS and self.origin_of(args[-1]):  # It would be a constant.
            dtype = kwargs.get("dtype", first.dtype if name == "new_tensor" else None)
            return lambda: _stacked(args[-1], dtype)
        if not isinstance(first, Tensor) or not self.origin_of(first):
            return None
        if name == "__getitem__" and first in self._sorted and _is_from_the_start(args[1]):
            sort = self._sorted[first]
            if (first._version, sort.values._version) == (0, sort.version):  # Neither has changed.
                return lambda: sort.head(args[1])
        if name == "squeeze":
            return lambda: _squeezed(*args, **kwargs)
        if is_in_place(name) and first in self._views and hasattr(first, name[:-1]):
            base, index = self._views[first]  # It would stay as it was.
            return lambda: _assigned(base, index, getattr(first, name[:-1])(*args[1:], **kwargs))
        if self.origin_of(first) == Origin.DATA_EVEN_IN_SHAPE:
            return self._mend_for_rows(func, first, args[1:], kwargs)
        return None

    def _mend_for_rows(
        self, func: Callable[..., Any], rows: Tensor, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Mend:
        """For a tensor with a row for each box, of which there may be none."""
        name = name_of(func)
        if name in ("reshape", "view") and (shape := _stated_in_full(rows, args)):
            return lambda: rows.reshape(shape)
        if name == "max" and rows.is_floating_point() and not (args or kwargs):
            return lambda: self._with_a_spare(rows, -math.inf).max()
        if func is F.group_norm:
            return lambda: self._of_rows(func(self._with_a_spare(rows, 0), *args, **kwargs)[:-1])
        if func is F.adaptive_avg_pool2d and list(tensors_in(args)):  # A RoI's size is fixed.
            return lambda: func(rows, [int(side) for side in args[0]])
        if name == "__getitem__" and rows in self._suppressions and _is_a_head(args[0]):
            boxes, scores, overlap = self._suppressions[rows]  # Quadratic, unless it stops early.
            return lambda: self._of_rows(nms(boxes, scores, overlap, args[0].stop))
        return None

    def _with_a_spare(self, rows: Tensor, value: float) -> Tensor:
        more = torch.cat([rows, rows.new_full((1, *rows.shape[1:]), value)])
        self._origins[more] = Origin.DATA  # It needs no more mending.
        return more

    def _of_rows(self, tensor: Tensor) -> Tensor:
        self._origins[tensor] = Origin.DATA_EVEN_IN_SHAPE
        return tensor


def _stacked(values: Any, dtype: torch.dtype | None) -> Tensor:
    if isinstance(values, list | tuple):
        return torch.stack([_stacked(value, dtype) for value in values])
    if isinstance(values, Tensor):
        return values.to(dtype or values.dtype, copy=True)
    return torch.tensor(values, dtype=dtype)


def _spaced(start: Any, end: Any, steps: Any, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    """The exporter's `linspace` may be in float64, and is NaN for a single step."""
    dtype = dtype or torch.float32
    first, last, gaps = (_stacked(value, dtype) for value in (start, end, steps - 1))
    return first + torch.arange(steps, dtype=dtype) * ((last - first) / gaps.clamp(min=1))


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


def _stated_in_full(rows: Tensor, sizes: Sequence[Any]) -> list[Any] | None:
    """The shape without its -1, if that follows a count. Beside a 0 it could stand for any size."""
    shape = list(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], list | tuple) else sizes)
    unknown = [axis for axis, size in enumerate(shape) if isinstance(size, int) and size == -1]
    if not unknown or not isinstance(shape[0], Tensor):
        return None
    with untraced():
        shape[unknown[0]] = rows.numel() // -math.prod(map(int, shape))
    return shape


def _is_from_the_start(index: Any) -> bool:
    return isinstance(index, slice) and index.start is None and index.step is None


def _is_a_head(index: Any) -> bool:
    return _is_from_the_start(index) and isinstance(index.stop, int) and index.stop > 0
