"""Catching each deformable operator that a model calls, whichever library it comes from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..operators.deform_conv import deform_conv_node
from ..operators.node import OPERATORS, Operator

NodeInputs = Sequence[Tensor | None]
Attributes = Mapping[str, Any]


class Interceptor(TorchFunctionMode):
    """While active, sends deformable operators to `handle`, and lets all else through."""

    def handle(self, operator: Operator, inputs: NodeInputs, attributes: Attributes) -> Tensor:
        raise NotImplementedError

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
        return func(*args, **(kwargs or {}))


def _from_torchvision(
    x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *settings: int
) -> tuple[NodeInputs, Attributes]:
    *window, _groups, _offset_groups, use_mask = settings
    sizes = [int(size) for size in window]
    attributes = {"strides": sizes[0:2], "pads": 2 * sizes[2:4], "dilations": sizes[4:6]}
    return (x, weight, offset, bias, mask if use_mask else None), attributes


@dataclass(frozen=True)
class Call:
    """One eager call of a deformable operator."""

    operator: Operator
    attributes: Attributes
    features: Tensor
    output: Tensor


class Recorder(Interceptor):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __enter__(self) -> "Recorder":
        super().__enter__()
        return self

    def handle(self, operator: Operator, inputs: NodeInputs, attributes: Attributes) -> Tensor:
        features, output = inputs[0], operator.eager(*inputs, **attributes)
        assert features is not None
        # Copies, because an in-place ReLU may follow.
        self.calls.append(Call(operator, attributes, features.clone(), output.clone()))
        return output
