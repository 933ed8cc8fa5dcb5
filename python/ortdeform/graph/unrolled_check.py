"""Running an unrolled convolution beside the one node that is to replace it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from ..library import import_onnxruntime, library_path
from .reading import constant_of
from .single_node import single_node_model

_TOLERANCES = {ir.DataType.FLOAT: 1e-4, ir.DataType.FLOAT16: 1e-2}


class Doubt(Exception):
    """Why a subgraph may not be what it looks like."""


class Operand(NamedTuple):
    value: ir.Value
    shape: list[int]
    """As our node takes it. The value may have the same contents in another shape."""


class Match(NamedTuple):
    operands: Mapping[str, Operand | None]
    """In our node's order."""
    attributes: Mapping[str, Any]
    dtype: ir.DataType


def expect_same_results(conv: ir.Node, match: Match, opset: int) -> None:
    given = {name: operand for name, operand in match.operands.items() if operand}
    if any(size < 1 for operand in given.values() for size in operand.shape):
        raise Doubt("its sizes do not fit one another")
    random, drawn = np.random.default_rng(0), {}
    for name, (value, shape) in given.items():  # One value may serve as two operands.
        drawn[value] = _draw(random, name, shape).astype(match.dtype.numpy())
    feed = {name: drawn[value].reshape(shape) for name, (value, shape) in given.items()}
    ours = single_node_model("DeformConv", dict.fromkeys(match.operands) | feed, match.attributes)
    actual = _run(ours, feed)

    subgraph = _subgraph(conv, list(drawn), match.dtype, opset)
    expected = _run(subgraph, {str(value.name): array for value, array in drawn.items()})
    if actual.shape != expected.shape:
        raise Doubt(f"its output has shape {list(expected.shape)}, not {list(actual.shape)}")
    error = np.abs(actual - expected).max() / np.abs(actual).max()
    if not error <= _TOLERANCES[match.dtype]:
        raise Doubt(f"its results differ from that by {error:.2%} of the largest")


def _draw(random: np.random.Generator, name: str, shape: list[int]) -> NDArray[Any]:
    values = random.standard_normal(shape, np.float32)
    # Most offsets are short and some leave the map. Quarters keep float16 coordinates exact.
    return np.round(4 * values**3) / 4 if name == "offset" else values


def _subgraph(
    conv: ir.Node, inputs: list[ir.Value], dtype: ir.DataType, opset: int
) -> onnx.ModelProto:
    """All that lies between the inputs and `conv`. Nothing else may feed it but constants."""
    graph, seen = onnx.GraphProto(name="unrolled"), set(inputs)

    def include(value: ir.Value | None) -> None:
        if value is None or value in seen:
            return
        seen.add(value)
        if (constant := constant_of(value)) is not None:
            graph.initializer.append(onnx.numpy_helper.from_array(constant, value.name))
        elif (node := value.producer()) is not None:
            seen.update(node.outputs)
            for operand in node.inputs:
                include(operand)
            graph.node.append(ir.serde.serialize_node(node))
        else:
            raise Doubt(f"it also reads {value.name!r}")

    try:
        include(conv.outputs[0])
    except RecursionError:
        raise Doubt("it also reads other parts of the model") from None
    describe = onnx.helper.make_tensor_value_info
    graph.input.extend(describe(str(value.name), dtype, None) for value in inputs)
    graph.output.append(describe(str(conv.outputs[0].name), dtype, None))
    return onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=9
    )


def _run(model: onnx.ModelProto, feed: Mapping[str, NDArray[Any]]) -> NDArray[np.float32]:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(library_path())
    options.log_severity_level = 4  # Each failure also comes as an exception.
    options.enable_cpu_mem_arena = False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        return np.asarray(session.run(None, feed)[0], np.float32)
    except Exception as error:  # ONNX Runtime's exceptions have no common base.
        raise Doubt(f"trying it fails with: {' '.join(str(error).split())}") from error
