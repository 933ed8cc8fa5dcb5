"""Raising a model's opset with ONNX's version converter, which drops much that we must keep."""

import onnx
import onnx_ir as ir
from google.protobuf.message import EncodeError
from onnx_ir.passes.common import InlinePass, NameFixPass

from .old_operators import OpsetError, keep_old_meanings, restore_old_resizing

_LARGEST_SHAPE_LIKE = 64  # The converter may read a tensor of so many values, but no weights.
_CONVERTER_ERRORS = (
    EncodeError,
    IndexError,
    RuntimeError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.version_converter.ConvertError,
)


def raise_opset(model: ir.Model, opset: int) -> None:
    light = model.clone()
    InlinePass()(light)
    keep_old_meanings(light)
    weights = _take_weights(light.graph)
    try:
        converted = onnx.version_converter.convert_version(ir.to_proto(light), opset)
        # It writes float32 constants whatever the type beside them, among other slips.
        onnx.shape_inference.infer_shapes(converted, check_type=True, strict_mode=True)
    except _CONVERTER_ERRORS as error:
        cause = " ".join(str(error).rpartition("failed: ")[2].split())
        raise OpsetError(f"ONNX's version converter fails with: {cause}") from error

    graph = ir.serde.deserialize_graph(converted.graph)
    graph.opset_imports.update({**light.opset_imports, "": opset})
    _restore_weights(graph, weights, [value.name for value in model.graph.inputs])
    _restore_descriptions(graph, light.graph)
    if model.opset_imports[""] < 11:
        restore_old_resizing(graph)
    model.graph = graph
    model.functions.clear()
    NameFixPass()(model)


def _take_weights(graph: ir.Graph) -> dict[str | None, ir.TensorProtocol]:
    """Turn large initializers into inputs: the converter copies all, and stops at 2 GB. It would
    also infer shapes from an input's default, which a caller can replace."""
    weights: dict[str | None, ir.TensorProtocol] = {}
    for name, value in list(graph.initializers.items()):
        tensor = value.const_value
        if tensor is None:
            continue
        is_weight = tensor.size > _LARGEST_SHAPE_LIKE or isinstance(tensor, ir.ExternalTensor)
        if is_weight or value.is_graph_input():
            weights[name] = tensor
            del graph.initializers[name]
            if not value.is_graph_input():
                value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
                graph.inputs.append(value)
    return weights


def _restore_weights(
    graph: ir.Graph, weights: dict[str | None, ir.TensorProtocol], inputs: list[str | None]
) -> None:
    for value in list(graph.inputs):
        if value.name not in inputs:
            graph.inputs.remove(value)
        if value.name in weights:
            value.const_value = weights[value.name]
            graph.register_initializer(value)


def _restore_descriptions(graph: ir.Graph, original: ir.Graph) -> None:
    graph.name, graph.doc_string = original.name, original.doc_string
    graph.metadata_props.update(original.metadata_props)
    ends = {value.name: value for value in (*original.inputs, *original.outputs)}
    for value in (*graph.inputs, *graph.outputs):
        before = ends[value.name]
        value.type, value.shape, value.doc_string = before.type, before.shape, before.doc_string
        value.metadata_props.update(before.metadata_props)
    notes = {node.name: node.metadata_props for node in original.all_nodes() if node.name}
    for node in graph.all_nodes():
        node.metadata_props.update(notes.get(node.name or "", {}))
