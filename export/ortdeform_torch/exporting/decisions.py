"""What a model decides in Python from its inputs, which TorchScript's tracer freezes.

These are the places at which the tracer warns. Its warnings do not say whether a value came from
data or from a size, nor what it was, so we watch the same conversions while it traces.
"""

import contextlib
import enum
import inspect
import io
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from ..operators.node import Operator
from .containment import quiet
from .errors import ExportError
from .intercept import Attributes, NodeInputs
from .tracers import TorchScriptWriter, TraceRequest

_CONVERSIONS = {
    *("__array__", "__bool__", "__contains__", "__float__", "__index__", "__int__", "__len__"),
    *("allclose", "equal", "is_nonzero", "item", "numpy", "tolist"),
}
_SIZES = {"__len__", "_shape_as_tensor", "nelement", "numel", "shape", "size"}
_SELECTIONS = {
    *("argwhere", "bincount", "masked_select", "nms", "nonzero", "repeat_interleave"),
    *("unique", "unique_consecutive"),
}
_ORDERINGS = {"ge", "gt", "le", "lt", "__ge__", "__gt__", "__le__", "__lt__"}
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


class DeformableCall(NamedTuple):
    identity: Hashable
    """The same for calls that one node could serve."""
    modules: list[str]
    """Those that it is within, from the innermost."""


class Watcher(TorchScriptWriter):
    """Traces as far as the end of the model. With `forced`, that decision gets another value."""

    def __init__(
        self,
        request: TraceRequest,
        inputs: Sequence[Tensor],
        most_steps: float,
        forced: tuple[int, Any] | None = None,
    ) -> None:
        super().__init__()
        self.decisions: list[Decision] = []
        self.calls: list[DeformableCall] = []
        self.size_ratios: set[float] = set()
        """For each size that was compared with a number, that number divided by it."""
        self.model = request.model_for_torchscript()
        self._names = {id(module): name for name, module in self.model.named_modules()}
        self._origins = WeakIdKeyDictionary()
        self._forced, self._steps_left = forced, most_steps
        # What came before a failure is evidence all the same.
        with quiet(), contextlib.suppress(ExportError, SystemExit, _Finished):
            request.run(self.model, self, inputs, f=io.BytesIO(), dynamo=False)

    def run_model(
        self, model: Callable[[], list[Tensor]], inputs: Sequence[Tensor]
    ) -> list[Tensor]:
        for tensor in inputs:
            self._origins[tensor] = Origin.DATA
        with torch.no_grad():  # Or each layer's result would be kept.
            super().run_model(model, inputs)
        raise _Finished

    def handle(self, operator: Operator, inputs: NodeInputs, attributes: Attributes) -> Tensor:
        owners = (self._names.get(id(frame.f_locals.get("self"))) for frame in _frames())
        modules = [name for name in owners if name is not None]
        weights = id(inputs[1]) if isinstance(inputs[1], nn.Parameter) else None
        stored = next((n for n, p in self.model.named_parameters() if id(p) == weights), None)
        self.calls.append(
            DeformableCall((operator.op_type, repr(attributes), stored, *modules[:1]), modules)
        )
        output = super().handle(operator, inputs, attributes)
        self._origins[output] = self._origin_of(inputs)
        return output

    def pass_on(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise _Finished
        result, name = func(*args, **kwargs), _name_of(func)
        origin = self._origin_of((args, kwargs))
        if origin >= Origin.DATA and name in _SIZES:
            origin = Origin.DATA if origin == Origin.DATA_EVEN_IN_SHAPE else Origin.SIZES
        elif origin == Origin.DATA and self._selects(name, args, kwargs):
            origin = Origin.DATA_EVEN_IN_SHAPE

        if origin and name in _CONVERSIONS and not isinstance(result, Tensor):
            return self._decide(origin, result)
        unbinds_rows = name == "unbind" and args[1:] in ((), (0,)) and not kwargs
        if unbinds_rows and origin == Origin.DATA_EVEN_IN_SHAPE:
            self._decide(origin, f"{len(result)} turns")  # Of a loop. No other count can be forced.
        if origin == Origin.SIZES and name in _ORDERINGS:
            self._note_threshold(*args, *kwargs.values())
        for tensor in _tensors_in(_written_by(name, args, result)):
            self._origins[tensor] = max(origin, self._origin_of(tensor))
        return result

    def _origin_of(self, value: object) -> Origin:
        origins = (self._origins.get(t, Origin.NOTHING) for t in _tensors_in(value))
        return max(origins, default=Origin.NOTHING)

    def _selects(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        """Whether the result's shape depends on the data."""
        if name == "__getitem__":
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            return any(
                (isinstance(index, slice) or getattr(index, "dtype", None) == torch.bool)
                and self._origin_of(index) >= Origin.DATA
                for index in indices
            )
        return name in _SELECTIONS or (name == "where" and len(args) + len(kwargs) == 1)

    def _decide(self, origin: Origin, value: Any) -> Any:
        frame = next(f for f in _frames() if not f.f_code.co_filename.startswith(_NOT_THE_MODELS))
        if self._forced and self._forced[0] == len(self.decisions):
            value = self._forced[1]
        kept = f"array {hash(value.tobytes())}" if isinstance(value, np.ndarray) else value
        function = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
        site = Site(frame.f_code, frame.f_lineno, function)
        self.decisions.append(Decision(site, origin > Origin.SIZES, kept))
        return value

    def _note_threshold(self, size: Tensor, other: Any, *_: object) -> None:
        is_a_limit = isinstance(other, int | float) and 1 < other < math.inf
        if is_a_limit and size.dim() == 0 and (value := float(size)) > 0:
            self.size_ratios.add(other / value)


class _Finished(BaseException):
    """Passes any `except Exception`, and spares the conversion to ONNX."""


def _name_of(func: Callable[..., Any]) -> str:
    name = getattr(func, "__name__", "")
    return getattr(getattr(func, "__self__", None), "__name__", "") if name == "__get__" else name


def _written_by(name: str, args: Sequence[Any], result: object) -> object:
    """Writing into a view also writes into its base."""
    is_in_place = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
    return (
        [args[0], args[0]._base] if is_in_place and args and isinstance(args[0], Tensor) else result
    )


def _tensors_in(value: object) -> Iterator[Tensor]:
    """Under the tracer, a `torch.Size` and a slice's bounds hold tensors too."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, slice):
        yield from _tensors_in((value.start, value.stop))
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame
