"""Looking into ONNX models."""

import onnx
import onnx_ir as ir


def all_nodes(model):
    """Those of a `ModelProto` or a file, with subgraphs and functions."""
    model = ir.from_proto(model if isinstance(model, onnx.ModelProto) else onnx.load(model))
    return [n for graph in (model.graph, *model.functions.values()) for n in graph.all_nodes()]


def plugin_nodes(model):
    return [node.op_type for node in all_nodes(model) if node.domain == "ortdeform"]


def standard_convolutions(model):
    return [node for node in all_nodes(model) if node.op_identifier()[:2] == ("", "DeformConv")]


def input_shapes(session):
    return {entry.name: entry.shape for entry in session.get_inputs()}
