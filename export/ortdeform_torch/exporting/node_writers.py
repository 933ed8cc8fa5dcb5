"""Writing an operator's call as one node, for each of PyTorch's exporters."""

import functools
import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import onnx
import torch
from torch import Tensor

from ortdeform.operators import DOMAIN, DOMAIN_VERSION, OPERATORS

from ..operators.node import Operator
from .errors import ExportError
from .intercept import Attributes, Interceptor, NodeInputs


class _Node(NamedTuple):
    name: str  # With its domain, unless that is the standard one.
    attributes: Attributes  # As eager takes them.
    implied: Attributes

    def output_shape(self, input_shapes: Iterable[Any]) -> list[Any]:
        schema = OPERATORS[self.name.rpartition(":")[2]]
        shapes = dict(zip(schema.inputs, input_shapes, strict=False))
        return schema.output_shape({**shapes, **self.attributes})


class _NodeWriter(Interceptor):
    def write(self, operator: Operator, node: _Node, inputs: NodeInputs) -> Tensor:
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
        alike = [
            t.to(dtype) if t is not None and t.is_floating_point() and t.dtype != dtype else t
            for t in inputs
        ]
        implied = operator.implied_attributes(*alike) if operator.implied_attributes else {}
        output = self.write(operator, _Node(name, attributes, implied), alike)
        return output if dtype == types[0] else output.to(types[0])


class DynamoWriter(_NodeWriter):
    def write(self, operator: Operator, node: _Node, inputs: NodeInputs) -> Tensor:
        assert inputs[0] is not None
        return torch.onnx.ops.symbolic(
            node.name,
            inputs,
            {**node.attributes, **node.implied},
            dtype=inputs[0].dtype,
            shape=node.output_shape([None if t is None else t.shape for t in inputs]),
            version=DOMAIN_VERSION if node.name.startswith(DOMAIN) else None,
        )


class TorchScriptWriter(_NodeWriter):
    def write(self, operator: Operator, node: _Node, inputs: NodeInputs) -> Tensor:
        output: Tensor = _custom_operator(operator)(json.dumps(node, default=int), *inputs)
        return output


@functools.cache
def _custom_operator(operator: Operator) -> Any:
    """The tracer records one of PyTorch's operators as a single step, and does not look inside."""
    name = f"ortdeform_torch::{operator.op_type}"

    def run(text: str, *inputs: Tensor | None) -> Tensor:
        return operator.eager(*inputs, **_Node(*json.loads(text)).attributes)

    def write(graph: Any, text: Any, *values: Any) -> Any:
        node = _Node(*json.loads(text.node().s("value")))
        # This exporter takes each attribute's type from a suffix of its name.
        typed = {
            f"{key}_{'f' if isinstance(value, float) else 'i'}": value
            for key, value in {**node.attributes, **node.implied}.items()
        }
        known = (None if v.node().mustBeNone() else v.type().varyingSizes() for v in values)
        sizes = node.output_shape(shape or defaultdict(lambda: None) for shape in known)
        return graph.op(node.name, *values, **typed).setType(values[0].type().with_sizes(sizes))

    inputs = ", ".join(f"Tensor? {input}=None" for input in OPERATORS[operator.op_type].inputs)
    torch.library.define(name, f"(str node, {inputs}) -> Tensor")
    torch.library.impl(name, "default", run)
    torch.onnx.register_custom_op_symbolic(name, write, 1)  # type: ignore[attr-defined]
    return getattr(torch.ops.ortdeform_torch, operator.op_type)
