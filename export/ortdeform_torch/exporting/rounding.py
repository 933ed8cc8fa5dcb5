"""Measuring how much a model magnifies rounding.

A rounded sum is the exact sum of slightly different terms. So eager is run again with the inputs
of each such step shaken, a few times as hard as two implementations differ.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils import _pytree as pytree

from ..operators.node import Operator, widen
from .errors import ParityError, RoundingError
from .example import Recorder
from .intercept import Attributes, NodeInputs

Result = TypeVar("Result")

RUNS = 12
_STEPS_OF_ROUNDING = {torch.float16: 2, torch.bfloat16: 2}
_USUAL_STEPS, _STEPS_OF_A_COORDINATE = 32, 8
_LARGEST_INDEX, _MOST_INDICES = 1024, 1 << 18
_DRAWS = 262_139  # They repeat, since drawing takes longer than the model. A prime suits no shape.
# Others round alike everywhere, and shaking them would break a test such as `x == x.max()`.
_ROUND_IN_THEIR_OWN_WAY = {
    *("addmm", "baddbmm", "bmm", "einsum", "linear", "matmul", "__matmul__", "mm"),
    *("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    *("batch_norm", "group_norm", "instance_norm", "layer_norm", "normalize", "rms_norm"),
    *("cumsum", "log_softmax", "logsumexp", "mean", "norm", "softmax", "std", "sum", "var"),
    *("adaptive_avg_pool2d", "avg_pool2d", "grid_sample", "interpolate", "roi_align"),
    *("cos", "exp", "gelu", "log", "pow", "__pow__", "__rpow__", "sigmoid", "silu", "sin", "tanh"),
    *("gru", "lstm", "multi_head_attention_forward", "scaled_dot_product_attention"),
}


def allowing_for_rounding(compare: Callable[[], Result], measure: Callable[[], bool]) -> Result:
    """Most files pass at once. For the others, `measure` adds a run while it has any left."""
    while True:
        try:
            return compare()
        except ParityError as error:
            if isinstance(error, RoundingError) or not measure():
                raise


def shaken(value: Any, generator: torch.Generator) -> Any:
    """Each floating tensor within `value`. Small whole numbers are exact, and may be indices."""

    def shake(x: Tensor) -> Tensor:
        if not x.is_floating_point() or x.layout != torch.strided or x.is_nested:
            return x
        steps = _STEPS_OF_ROUNDING.get(x.dtype, _USUAL_STEPS)
        moved = _errors(x, steps, generator).add_(1).mul_(x)
        if x.numel() > _MOST_INDICES:
            return moved
        is_exact = (x == x.round()) & (x.abs() <= _LARGEST_INDEX) | ~moved.isfinite()
        return torch.where(is_exact, x, moved)

    return pytree.tree_map_only(Tensor, shake, value)


class Shaker(Recorder):
    def __init__(self, seed: int, most_steps: float) -> None:
        super().__init__(most_steps)
        self._generator = torch.Generator().manual_seed(seed)

    def handle(self, operator: Operator, inputs: NodeInputs, attributes: Attributes) -> Tensor:
        return super().handle(operator, shaken(list(inputs), self._generator), attributes)

    def choose(
        self, function: str, run_ours: Callable[[], Tensor], run_its_own: functools.partial[Tensor]
    ) -> Tensor:
        args, kwargs = shaken((run_its_own.args, run_its_own.keywords), self._generator)
        return super().choose(
            function, run_ours, functools.partial(run_its_own.func, *args, **kwargs)
        )

    def pass_on(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if getattr(func, "__name__", None) in _ROUND_IN_THEIR_OWN_WAY and "out" not in kwargs:
            if func is F.interpolate:  # Its sizes and scales are left alone.
                args = (self._resampled(args[0], kwargs.get("mode", "nearest")), *args[1:])
            else:
                args, kwargs = shaken((args, kwargs), self._generator)
        return super().pass_on(func, *args, **kwargs)

    def _resampled(self, image: Tensor, mode: str) -> Tensor:
        """Resizing rounds its coordinates, the more the further they are from the corner."""
        if mode.startswith("nearest") or not image.is_floating_point():
            return image
        result: Tensor = widen(shaken(image, self._generator))
        for axis in range(2, image.dim()):
            places = torch.arange(image.shape[axis]).reshape(-1, *[1] * (image.dim() - axis - 1))
            before, after = ((image.roll(step, axis) - image).abs() for step in (1, -1))
            slopes = torch.maximum(before, after).nan_to_num(0, 0, 0)
            result = result + slopes * places * _errors(
                result, _STEPS_OF_A_COORDINATE, self._generator
            )
        return result.to(image.dtype)


def _errors(like: Tensor, steps: int, generator: torch.Generator) -> Tensor:
    reach = steps * torch.finfo(like.dtype).eps
    draws = torch.empty(min(like.numel(), _DRAWS), dtype=like.dtype)
    draws.uniform_(-reach, reach, generator=generator)
    return draws.repeat(like.numel() // _DRAWS + 1)[: like.numel()].view(like.shape)
