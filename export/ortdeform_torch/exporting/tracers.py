"""PyTorch's two exporters, each taught to write our nodes."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from ..adapters import adapted_functions
from .dimensions import FreeAxis
from .errors import contained
from .intercept import Interceptor
from .node_writers import DynamoWriter, TorchScriptWriter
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
        DynamoWriter(),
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
