"""ONNX's shape inference, held to what is true of every run."""

import contextlib

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from .reading import is_standard

_LARGEST_SHAPE_LIKE_BYTES = 1024


def infer_shapes(model: ir.Model) -> None:
    with contextlib.ExitStack() as restore:
        _hide_defaults(model.graph, restore)
        _hide_large_constants(model.graph, restore)
        ShapeInferencePass(check_type=False, strict_mode=False)(model)


def _hide_defaults(graph: ir.Graph, restore: contextlib.ExitStack) -> None:
    """ONNX takes an input's default for a constant, though a caller can replace it."""
    for value in graph.inputs:
        if value.is_initializer():
            del graph.initializers[str(value.name)]
            restore.callback(graph.register_initializer, value)
            restore.callback(setattr, value, "const_value", value.const_value)
            value.const_value = None


def _hide_large_constants(graph: ir.Graph, restore: contextlib.ExitStack) -> None:
    """The pass copies a model several times, and leaves out only its initializers."""
    for node in graph.all_nodes():
        tensor = node.attributes.get_tensor("value") if is_standard(node, "Constant") else None
        if tensor is not None and tensor.nbytes > _LARGEST_SHAPE_LIKE_BYTES:
            restore.callback(node.attributes.add, node.attributes["value"])
            shape = ir.Shape(tensor.shape.numpy())
            hollow = ir.ExternalTensor("hidden", 0, 0, tensor.dtype, shape=shape, name="")
            node.attributes.add(ir.AttrTensor("value", hollow))
