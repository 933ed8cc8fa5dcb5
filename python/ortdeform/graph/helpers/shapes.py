"""ONNX's shape inference, held to what is true of every run."""

import contextlib
import logging

import onnx
import onnx_ir as ir

from ...storage.external_data import initializers_of
from .reading import is_standard

_LARGEST_SHAPE_LIKE_BYTES = 1024


def infer_shapes(model: ir.Model) -> None:
    """onnx-ir's own pass reads all nodes back, which takes as long again."""
    with contextlib.ExitStack() as restore:
        _hide_defaults(model.graph, restore)
        _hide_large_constants(model, restore)
        light = ir.serde.serialize_model(model)
    try:
        inferred = onnx.shape_inference.infer_shapes(light, data_prop=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        logging.getLogger("ortdeform").warning("Shape inference failed: %s", error)
    else:
        _copy_shapes(inferred.graph, model.graph)


def _copy_shapes(source: onnx.GraphProto, graph: ir.Graph) -> None:
    types = {
        entry.name: entry.type for entry in (*source.input, *source.value_info, *source.output)
    }
    for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
        if (found := types.get(str(value.name))) is not None:
            value.type = ir.serde.deserialize_type_proto_for_type(found) or value.type
            if (shape := ir.serde.deserialize_type_proto_for_shape(found)) is not None:
                value.shape = shape
    for inferred, node in zip(source.node, graph, strict=True):
        for attribute in inferred.attribute:
            if attribute.HasField("g"):
                _copy_shapes(attribute.g, node.attributes[attribute.name].as_graph())


def _hide_defaults(graph: ir.Graph, restore: contextlib.ExitStack) -> None:
    """ONNX takes an input's default for a constant, though a caller can replace it."""
    for value in graph.inputs:
        if value.is_initializer():
            del graph.initializers[str(value.name)]
            restore.callback(graph.register_initializer, value)
            restore.callback(setattr, value, "const_value", value.const_value)
            value.const_value = None


def _hide_large_constants(model: ir.Model, restore: contextlib.ExitStack) -> None:
    for value in initializers_of(model):
        if hollow := _hollow(value.const_value):
            restore.callback(setattr, value, "const_value", value.const_value)
            value.const_value = hollow
    for node in model.graph.all_nodes():
        if is_standard(node, "Constant") and (
            hollow := _hollow(node.attributes.get_tensor("value"))
        ):
            restore.callback(node.attributes.add, node.attributes["value"])
            node.attributes.add(ir.AttrTensor("value", hollow))


def _hollow(tensor: ir.TensorProtocol | None) -> ir.ExternalTensor | None:
    if tensor is None or tensor.nbytes <= _LARGEST_SHAPE_LIKE_BYTES:
        return None
    shape = ir.Shape(tensor.shape.numpy())
    return ir.ExternalTensor("hidden", 0, 0, tensor.dtype, shape=shape, name="")
