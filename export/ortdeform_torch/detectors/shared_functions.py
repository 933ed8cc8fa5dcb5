"""Traceable forms of the functions that every library's heads are written with."""

import builtins
import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

from ..intrusions import replaced, replaced_everywhere
from .suppression import batched_nms


@contextlib.contextmanager
def traceable_python(model: nn.Module, packages: Sequence[str]) -> Iterator[None]:
    """Python's own functions turn a traced size into a number, which the file would keep."""
    stand_ins = {
        "len": _length,
        "max": functools.partial(_extreme, builtins.max, torch.maximum),
        "min": functools.partial(_extreme, builtins.min, torch.minimum),
    }
    layers = {kind.__module__ for layer in model.modules() for kind in type(layer).__mro__}
    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            is_a_layers = name in layers and name.partition(".")[0] not in _LEFT_ALONE
            if is_a_layers or name.startswith(tuple(packages)):
                for function in stand_ins.keys() - vars(module).keys():
                    stack.enter_context(replaced(module, **{function: stand_ins[function]}))
        for method, rounding in (("__ceil__", torch.ceil), ("__floor__", torch.floor)):
            whole = functools.partialmethod(_whole, rounding)
            stack.enter_context(replaced(Tensor, **{method: whole}))
        yield


# The last two are written for the tracer, and have functions that TorchScript compiles.
_LEFT_ALONE = {*sys.stdlib_module_names, "torch", "torchvision"}


def traceable_torchvision() -> contextlib.AbstractContextManager[None]:
    return replaced_everywhere(torchvision.ops.batched_nms, batched_nms)


def _length(sized: Any) -> Any:
    return type(sized).__len__(sized) if hasattr(type(sized), "__len__") else len(sized)


def _extreme(
    own: Callable[..., Any],
    traceable: Callable[[Tensor, Tensor], Tensor],
    *args: Any,
    **kwargs: Any,
) -> Any:
    tensors = [value for value in args if isinstance(value, Tensor)]
    if len(args) < 2 or kwargs or not tensors:
        return own(*args, **kwargs)
    return functools.reduce(
        traceable, (x if isinstance(x, Tensor) else torch.tensor(x) for x in args)
    )


def _whole(value: Tensor, rounding: Callable[[Tensor], Tensor]) -> Tensor:
    return rounding(value).long() if value.is_floating_point() else value
