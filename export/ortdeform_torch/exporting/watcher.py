"""A trace that is made only to see what the model decides, and which layers it calls."""

import contextlib
import io
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..intrusions import quiet
from ..operators.node import Operator
from .decisions import DecisionLog, Origin, frames, name_of
from .errors import ExportError
from .intercept import Attributes, NodeInputs
from .tracers import TraceRequest

_ORDERINGS = {"ge", "gt", "le", "lt", "__ge__", "__gt__", "__le__", "__lt__"}


class DeformableCall(NamedTuple):
    identity: Hashable
    """The same for calls that one node could serve."""
    modules: list[str]
    """Those that it is within, from the innermost."""


class Watcher(DecisionLog):
    """Traces as far as the end of the model."""

    def __init__(
        self,
        request: TraceRequest,
        inputs: Sequence[Tensor],
        most_steps: float,
        forced: tuple[int, Any] | None = None,
    ) -> None:
        super().__init__(forced)
        self.calls: list[DeformableCall] = []
        self.size_ratios: set[float] = set()
        """For each size that was compared with a number, that number divided by it."""
        self.model = request.model_for_torchscript()
        self._names = {id(module): name for name, module in self.model.named_modules()}
        self._steps_left = most_steps
        # What came before a failure is evidence all the same.
        with quiet(), contextlib.suppress(ExportError, SystemExit, _Finished):
            request.run(self.model, self, inputs, f=io.BytesIO(), dynamo=False)

    def run_model(
        self, model: Callable[[], list[Tensor]], inputs: Sequence[Tensor]
    ) -> list[Tensor]:
        super().run_model(model, inputs)
        raise _Finished

    def handle(self, operator: Operator, inputs: NodeInputs, attributes: Attributes) -> Tensor:
        owners = (self._names.get(id(frame.f_locals.get("self"))) for frame in frames())
        modules = [name for name in owners if name is not None]
        weights = id(inputs[1]) if isinstance(inputs[1], nn.Parameter) else None
        stored = next((n for n, p in self.model.named_parameters() if id(p) == weights), None)
        self.calls.append(
            DeformableCall((operator.op_type, repr(attributes), stored, *modules[:1]), modules)
        )
        return super().handle(operator, inputs, attributes)

    def pass_on(self, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise _Finished
        if name_of(func) in _ORDERINGS and self.origin_of((args, kwargs)) == Origin.SIZES:
            self._note_threshold(*args, *kwargs.values())
        return super().pass_on(func, *args, **kwargs)

    def _note_threshold(self, size: Tensor, other: Any, *_: object) -> None:
        is_a_limit = isinstance(other, int | float) and 1 < other < math.inf
        if is_a_limit and size.dim() == 0 and (value := float(size)) > 0:
            self.size_ratios.add(other / value)


class _Finished(BaseException):
    """Passes any `except Exception`, and spares the conversion to ONNX."""
