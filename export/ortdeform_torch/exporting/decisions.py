"""What a model decides in Python from its inputs, which TorchScript's tracer freezes.

These are the places at which the tracer warns. Its warnings do not say whether a value came from
data or from a size, nor what it was, so we watch the same conversions while it traces.
"""

import enum
import inspect
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..intrusions import base_of
from ..operators.node import Operator
from .intercept import Attributes, NodeInputs
from .node_writers import TorchScriptWriter

_CONVERSIONS = {
    *("__array__", "__bool__", "__contains__", "__float__", "__index__", "__int__", "__len__"),
    *("allclose", "equal", "is_nonzero", "item", "numpy", "tolist"),
}
SIZES = {"__len__", "_shape_as_tensor", "nelement", "numel", "shape", "size"}
_SELECTIONS = {
    *("argwhere", "bincount", "masked_select", "nms", "nonzero", "repeat_interleave"),
    *("unique", "unique_consecutive"),
}
_NOT_THE_MODELS = tuple(f"{Path(file).parent}/" for file in (torch.__file__, Path(__file__).parent))


class Origin(enum.IntEnum):
    """What a tensor depends on."""

    NOTHING = 0
    SIZES = 1
    DATA = 2
    DATA_EVEN_IN_SHAPE = 3


class Site(NamedTuple):
    code: CodeType
    line: int
    function: str
    """With its module."""

    def __str__(self) -> str:
        return f"{self.code.co_filename}:{self.line}"


class Decision(NamedTuple):
    site: Site
    is_on_data: bool
    value: Any


class DecisionLog(TorchScriptWriter):
    """Follows each tensor to sizes or to data, and notes where one becomes a Python value."""

    def __init__(self, forced: tuple[int, Any] | None = None) -> None:
        """With `forced`, the decision of that index gets another value."""
        super().__init__()
        self.decisions: list[Decision] = []
        self._origins, self._forced = WeakIdKeyDictionary(), forced

    def run_model(
        self, model: Callable[[], list[Tensor]], inputs: Sequence[Tensor]
    ) -> list[Tensor]:
        for tensor in inputs:
            self._origins[tensor] = Origin.DATA
        with torch.no_grad():  # Or each layer's result would be kept.
            return super().run_model(model, inputs)

    def handle(self, operator: Operator, inputs: NodeInputs, attributes: Attributes) -> Tensor:
        output = super().handle(operator, inputs, attributes)
        self._origins[output] = self.origin_of(inputs)
        return output

    def pass_on(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result, name = func(*args, **kwargs), name_of(func)
        origin = self.origin_of((args, kwargs))
        if origin >= Origin.DATA and name in SIZES:
            origin = Origin.DATA if origin == Origin.DATA_EVEN_IN_SHAPE else Origin.SIZES
        elif origin == Origin.DATA and self._selects(name, args, kwargs):
            origin = Origin.DATA_EVEN_IN_SHAPE

        if origin and name in _CONVERSIONS and not isinstance(result, Tensor):
            return self._decide(origin, result)
        unbinds_rows = name == "unbind" and args[1:] in ((), (0,)) and not kwargs
        if unbinds_rows and origin == Origin.DATA_EVEN_IN_SHAPE:
            self._decide(origin, f"{len(result)} turns")  # Of a loop. No other count can be forced.
        for tensor in tensors_in(_written_by(name, args, result)):
            self._origins[tensor] = max(origin, self.origin_of(tensor))
        return result

    def origin_of(self, value: object) -> Origin:
        origins = (self._origins.get(t, Origin.NOTHING) for t in tensors_in(value))
        return max(origins, default=Origin.NOTHING)

    def _selects(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Whether the result's shape depends on the data."""
        if name == "__getitem__":
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            return any(
                (isinstance(index, slice) or getattr(index, "dtype", None) == torch.bool)
                and self.origin_of(index) >= Origin.DATA
                for index in indices
            )
        return name in _SELECTIONS or (name == "where" and len(args) + len(kwargs) == 1)

    def _decide(self, origin: Origin, value: Any) -> Any:
        if self._forced and self._forced[0] == len(self.decisions):
            value = self._forced[1]
        kept = f"array {hash(value.tobytes())}" if isinstance(value, np.ndarray) else value
        self.decisions.append(Decision(current_site(), origin > Origin.SIZES, kept))
        return value


def current_site() -> Site:
    """The line of the model that is running."""
    frame = next(f for f in frames() if not f.f_code.co_filename.startswith(_NOT_THE_MODELS))
    function = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
    return Site(frame.f_code, frame.f_lineno, function)


def name_of(func: Callable[..., Any]) -> str:
    name = getattr(func, "__name__", "")
    return getattr(getattr(func, "__self__", None), "__name__", "") if name == "__get__" else name


def is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__")


def _written_by(name: str, args: Sequence[Any], result: object) -> object:
    """Writing into a view also writes into its base."""
    writes = name == "__setitem__" or is_in_place(name)
    return (
        [args[0], base_of(args[0])] if writes and args and isinstance(args[0], Tensor) else result
    )


def tensors_in(value: object) -> Iterator[Tensor]:
    """Under the tracer, a `torch.Size` and a slice's bounds hold tensors too."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, slice):
        yield from tensors_in((value.start, value.stop))
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame
