"""What ties an eager function to the ONNX node that it exports as."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import wrap_torch_function

Eager = Callable[..., Tensor]
AttributeRule = Callable[..., dict[str, int]]


@dataclass(frozen=True)
class Operator:
    """Each function takes the node's inputs by position, and any attributes by keyword."""

    op_type: str
    eager: Eager
    implied_attributes: AttributeRule | None


FUNCTIONS: dict[Eager, Operator] = {}


def exports_as(
    op_type: str, implied_attributes: AttributeRule | None = None, reference: Eager | None = None
) -> Callable[[Eager], Eager]:
    """Make a function one step to `__torch_function__`, where `export` intercepts it. That then
    runs `reference` in its place, if there is one."""

    def register(eager: Eager) -> Eager:
        function: Eager = wrap_torch_function(_node_inputs)(eager)
        FUNCTIONS[function] = Operator(op_type, reference or eager, implied_attributes)
        return function

    return register


def _node_inputs(*inputs: Tensor | None, **attributes: Any) -> tuple[Tensor | None, ...]:
    return inputs


def pair(value: int | Sequence[int]) -> list[int]:
    height, width = (value, value) if isinstance(value, int) else value
    return [int(height), int(width)]


def widen(tensor: Tensor) -> Tensor:
    """Coordinates and sums are float32 at least: float16 has steps of 1 from 1024 on."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def expect_shape(op_type: str, name: str, tensor: Tensor, expected: Sequence[int | str]) -> None:
    """Raise unless `tensor` has the expected shape, in which a string stands for any size."""
    fits = tensor.dim() == len(expected) and all(
        isinstance(wanted, str) or size == wanted
        for size, wanted in zip(tensor.shape, expected, strict=True)
    )
    if not fits:
        raise ValueError(
            f"{op_type}: {name} has shape {list(tensor.shape)}, "
            f"expected [{', '.join(map(str, expected))}]"
        )


def expect_positive(op_type: str, **attributes: int) -> None:
    for name, value in attributes.items():
        if value < 1:
            raise ValueError(f"{op_type}: {name} is {value}, expected at least 1")
