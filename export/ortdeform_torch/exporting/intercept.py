"""Catching each deformable operator that a model calls, whichever library it comes from."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..adapters import adapted_functions
from ..operators.deform_conv import deform_conv_node
from ..operators.node import OPERATORS, Operator

NodeInputs = Sequence[Tensor | None]
Attributes = Mapping[str, Any]


class Interceptor(TorchFunctionMode):
    """While active, sends deformable operators to `handle`, and all else to `pass_on`."""

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with adapted_functions(self.choose), self:
            yield

    def handle(self, operator: Operator, inputs: NodeInputs, attributes: Attributes) -> Tensor:
        return operator.eager(*inputs, **attributes)

    def choose(self, function: str, ours: Tensor, run_its_own: Callable[[], Tensor]) -> Tensor:
        """The result of another library's function, which `handle` has just computed our way."""
        return ours

    def pass_on(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if getattr(func, "overloadpacket", func) is torch.ops.torchvision.deform_conv2d:
            return self.handle(OPERATORS[deform_conv_node], *_from_torchvision(*args))
        if func in OPERATORS:
            return self.handle(OPERATORS[func], args, kwargs or {})
        return self.pass_on(func, *args, **(kwargs or {}))


def _from_torchvision(
    x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: int
) -> tuple[NodeInputs, Attributes]:
    *window, _groups, _offset_groups, use_mask = settings
    sizes = [int(size) for size in window]
    attributes = {"strides": sizes[0:2], "pads": 2 * sizes[2:4], "dilations": sizes[4:6]}
    return (x, weight, offset, bias, mask if use_mask else None), attributes
