"""PyTorch's two exporters, each taught to write our nodes."""

import contextlib
import functools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from ortdeform.graph.domain import DOMAIN, DOMAIN_VERSION

from ..adapters import adapted_functions
from ..operators.node import Operator
from .containment import contained
from .dimensions import FreeAxis
from .errors import ExportError
from .intercept import Attributes, Interceptor, NodeInputs
from .signature import Signature
from .torchvision_detectors import trace_as_eager_runs


@dataclass(frozen=True)
class TraceRequest:
    signature: Signature
    axes: list[FreeAxis]
    dynamic_axes: Mapping[str, Any]
    opset_version: int
    options: Mapping[str, Any]

    def model_for_torchscript(self) -> nn.Module:
        model = self.signature.copy_model()
        trace_as_eager_runs(model)
        return model

    def run(
        self,
        model: nn.Module,
        writer: Interceptor,
        inputs: Sequence[Tensor] | None = None,
        **arguments: Any,
    ) -> Any:
        signature = self.signature
        with contained(bool(self.options.get("verbose"))), adapted_functions(writer.choose):
            return torch.onnx.export(
                _FlatModel(signature, model, writer).eval(),
                ([tensor.clone() for tensor in inputs or signature.inputs],),
                input_names=signature.input_names,
                output_names=signature.output_names,
                opset_version=self.opset_version,
                **{**self.options, **arguments},
            )


def trace_with_dynamo(request: TraceRequest, folder: Path) -> onnx.ModelProto:
    shapes: list[dict[int, Any]] = [{} for _ in request.signature.inputs]
    for axis in request.axes:
        shapes[axis.input][axis.axis] = axis.spec
    program = request.run(
        request.signature.copy_model(),
        _DynamoWriter(),
        dynamo=True,
        dynamic_shapes=(shapes,) if request.axes else None,
    )
    model: onnx.ModelProto = program.model_proto
    return model


def trace_with_torchscript(request: TraceRequest, folder: Path) -> onnx.ModelProto:
    signature = request.signature
    axes = {
        name: given
        for name, given in request.dynamic_axes.items()
        if name in signature.output_names
    }
    for axis in request.axes:
        axes.setdefault(signature.input_names[axis.input], {})[axis.axis] = axis.name
    # Only a file can take a model over 2 GB, whose tensors this exporter writes beside it.
    traced = Path(tempfile.mkdtemp(dir=folder)) / "traced.onnx"
    request.run(
        request.model_for_torchscript(),
        TorchScriptWriter(),
        f=str(traced),
        dynamo=False,
        dynamic_axes=axes,
    )
    return onnx.load(traced)


class _FlatModel(nn.Module):
    def __init__(self, signature: Signature, model: nn.Module, writer: Interceptor) -> None:
        super().__init__()
        self.model = model
        self._signature = signature
        self._writer = writer

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        return tuple(
            self._writer.run_model(lambda: self._signature.call(self.model, inputs), inputs)
        )


@dataclass(frozen=True)
class _Node:
    name: str  # With its domain, unless that is the standard one.
    operator: Operator
    inputs: NodeInputs
    attributes: Attributes  # As eager takes them.

    def all_attributes(self) -> dict[str, Any]:
        rule = self.operator.implied_attributes
        return {**self.attributes, **(rule(*self.inputs) if rule else {})}


class _NodeWriter(Interceptor):
    def write(self, node: _Node) -> Tensor:
        raise NotImplementedError

    def handle(self, operator: Operator, inputs: NodeInputs, attributes: Attributes) -> Tensor:
        # A node has one type. Taking the widest keeps float32 boxes exact beside float16 features.
        types = [tensor.dtype for tensor in inputs if tensor is not None]
        dtype = functools.reduce(torch.promote_types, types)
        if dtype in (torch.float32, torch.float16):
            name = f"{DOMAIN}::{operator.op_type}"
        elif onnx.defs.has(operator.op_type):
            name = operator.op_type
        else:
            raise ExportError(f"{operator.op_type} is in {dtype}, expected float32 or float16")
        alike = [t if t is None or t.dtype == dtype else t.to(dtype) for t in inputs]
        output = self.write(_Node(name, operator, alike, attributes))
        return output if dtype == types[0] else output.to(types[0])


class _DynamoWriter(_NodeWriter):
    def write(self, node: _Node) -> Tensor:
        assert node.inputs[0] is not None
        return torch.onnx.ops.symbolic(
            node.name,
            node.inputs,
            node.all_attributes(),
            dtype=node.inputs[0].dtype,
            shape=node.operator.output_shape(*node.inputs, **node.attributes),
            version=DOMAIN_VERSION if node.name.startswith(DOMAIN) else None,
        )


class TorchScriptWriter(_NodeWriter):
    def write(self, node: _Node) -> Tensor:
        # This exporter takes each attribute's type from a suffix of its name.
        typed = {
            f"{key}_{'f' if isinstance(value, float) else 'i'}": value
            for key, value in node.all_attributes().items()
        }

        class Traced(torch.autograd.Function):
            @staticmethod
            def forward(context: Any, *tensors: Tensor | None) -> Tensor:
                with untraced():
                    output = node.operator.eager(*tensors, **node.attributes)
                return output.clone()  # The tracer must see the result being made.

            @staticmethod
            def symbolic(graph: Any, *values: Any) -> Any:
                shapes = [
                    SimpleNamespace(shape=value.type().varyingSizes() or [None] * 4)
                    for value in values
                    if value is not None
                ]
                sizes = node.operator.output_shape(*shapes, **node.attributes)
                inputs = [_skipped_input(graph) if value is None else value for value in values]
                return graph.op(node.name, *inputs, **typed).setType(
                    values[0].type().with_sizes(sizes)
                )

        output: Tensor = Traced.apply(*node.inputs)
        return output


def _skipped_input(graph: Any) -> Any:
    return graph.op("prim::Constant").setType(torch._C.OptionalType.ofTensor())


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]
