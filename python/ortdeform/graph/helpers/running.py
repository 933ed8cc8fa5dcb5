"""Running small parts of a model while it is rewritten."""

from collections.abc import Mapping
from typing import Any

import onnx
import onnx_ir as ir
from numpy.typing import NDArray

from ...library import import_onnxruntime, library_path, quiet_options
from .reading import constant_of, is_standard

_MOST_NODES = 200
_NOT_CONSTANT = ("Bernoulli", "Dropout", "If", "Loop", "Multinomial", "Random", "Scan")


def run_once(model: onnx.ModelProto, feed: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    """Its first output, with no node changed. Raises ValueError if it cannot be run."""
    onnxruntime = import_onnxruntime()
    options = quiet_options(1)
    options.register_custom_ops_library(library_path())
    options.enable_cpu_mem_arena = False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        output: NDArray[Any] = session.run(None, feed)[0]
    except Exception as error:  # ONNX Runtime's exceptions have no common base.
        raise ValueError(" ".join(str(error).split())) from error
    return output


def computed_constant(value: ir.Value, opset: int) -> NDArray[Any] | None:
    """The value's contents, if a few standard nodes make them from constants and fixed sizes."""
    if (stored := constant_of(value)) is not None:
        return stored
    graph = ir.Graph([], [], nodes=[], opset_imports={"": opset}, name="constant")
    copies: dict[ir.Value | None, ir.Value | None] = {None: None}

    def copy(original: ir.Value | None, depth: int) -> ir.Value | None:
        if original is None or original in copies:
            return copies[original]
        node = original.producer()
        if (array := constant_of(original)) is not None:
            made, originals = ir.node("Constant", [], {"value": ir.tensor(array)}), [original]
        elif node is None or node.domain or node.op_type.startswith(_NOT_CONSTANT):
            raise ValueError("it depends on the run")
        elif max(depth, len(graph)) > _MOST_NODES:
            raise ValueError("it has too many nodes")
        elif sizes := _fixed_sizes_read_by(node):
            made, originals = ir.node("Constant", [], {"value_ints": sizes}), [original]
        else:
            inputs, originals = [copy(x, depth + 1) for x in node.inputs], list(node.outputs)
            made = ir.node(node.op_type, inputs, dict(node.attributes), num_outputs=len(originals))
        graph.append(made)
        copies.update(zip(originals, made.outputs, strict=True))
        return copies[original]

    try:
        graph.outputs.extend(filter(None, [copy(value, 0)]))
        return run_once(ir.to_proto(ir.Model(graph, ir_version=9)), {})
    except ValueError:
        return None


def _fixed_sizes_read_by(node: ir.Node) -> list[int] | None:
    shape = node.inputs[0].shape if is_standard(node, "Shape") and node.inputs[0] else None
    if shape is None or not shape.is_static():
        return None
    return list(shape.numpy())[node.attributes.get_int("start") : node.attributes.get_int("end")]
