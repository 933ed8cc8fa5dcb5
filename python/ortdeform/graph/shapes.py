"""ONNX's shape inference, held to what is true of every run."""

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass


def infer_shapes(model: ir.Model) -> None:
    """ONNX takes an input's default for a constant, though a caller can replace it."""
    graph = model.graph
    defaults = {value: value.const_value for value in graph.inputs if value.is_initializer()}
    for value in defaults:
        del graph.initializers[str(value.name)]
        value.const_value = None
    ShapeInferencePass(check_type=False, strict_mode=False)(model)
    for value, default in defaults.items():
        value.const_value = default
        graph.register_initializer(value)
