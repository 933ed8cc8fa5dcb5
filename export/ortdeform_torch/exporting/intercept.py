"""Catching each deformable operator that a model calls, whichever library it comes from."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..adapters import adapted_functions
from ..intrusions import keeping_torchs_state
from ..operators.deform_conv import deform_conv_node
from ..operators.node import FUNCTIONS, Operator

NodeInputs = Sequence[Tensor | None]
Attributes = Mapping[str, Any]

_TORCHVISIONS = torch.ops.torchvision.deform_conv2d, torch.ops.torchvision.deform_conv2d.default


class Interceptor(TorchFunctionMode):
    """While active, sends deformable operators to `handle`, and all else to `pass_on`."""

    def run_model(
        self, model: Callable[[], list[Tensor]], inputs: Sequence[Tensor]
    ) -> list[Tensor]:
        """`model` is a call with those inputs."""
        with self:
            return model()

    def handle(self, operator: Operator, inputs: NodeInputs, attributes: Attributes) -> Tensor:
        return operator.eager(*inputs, **attributes)

    def choose(
        self, function: str, run_ours: Callable[[], Tensor], run_its_own: functools.partial[Tensor]
    ) -> Tensor:
        """The result of another library's function, which can be had in two ways."""
        return run_ours()

    def pass_on(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        # Within `torch.cond`, Dynamo reads this code, and cannot look into `func`.
        if func in _TORCHVISIONS:
            return self.handle(FUNCTIONS[deform_conv_node], *_from_torchvision(*args))
        if func in FUNCTIONS:
            return self.handle(FUNCTIONS[func], args, kwargs or {})
        return self.pass_on(func, *args, **(kwargs or {}))


class EagerInterceptor(Interceptor):
    """Compiles nothing, and so also sees what runs within `torch.cond` and its like."""

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with (
            keeping_torchs_state(),
            torch.compiler.set_stance("force_eager"),
            adapted_functions(self.choose),
            self,
        ):
            yield

    def pass_on(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if getattr(func, "namespace", None) == "higher_order":
            args = tuple(functools.partial(self._within, a) if callable(a) else a for a in args)
        return func(*args, **kwargs)

    def _within(self, body: Callable[..., Any], *args: Any) -> Any:
        with self:
            return body(*args)


def _from_torchvision(
    x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: int
) -> tuple[NodeInputs, Attributes]:
    *window, _groups, _offset_groups, use_mask = settings
    sizes = [int(size) for size in window]
    attributes = {"strides": sizes[0:2], "pads": 2 * sizes[2:4], "dilations": sizes[4:6]}
    return (x, weight, offset, bias, mask if use_mask else None), attributes
