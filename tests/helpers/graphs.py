"""Looking into ONNX models."""

import json
from pathlib import Path

import onnx
import onnx_ir as ir
import onnxruntime

import ortdeform


def all_nodes(model):
    """Those of a `ModelProto` or a file, with subgraphs, and functions other than ours."""
    model = ir.from_proto(model if isinstance(model, onnx.ModelProto) else onnx.load(model))
    functions = [
        function for function in model.functions.values() if function.domain != "ortdeform"
    ]
    return [node for graph in (model.graph, *functions) for node in graph.all_nodes()]


def plugin_nodes(model):
    return [node.op_type for node in all_nodes(model) if node.domain == "ortdeform"]


def standard_convolutions(model):
    return [node for node in all_nodes(model) if node.op_identifier()[:2] == ("", "DeformConv")]


def input_shapes(session):
    return {entry.name: entry.shape for entry in session.get_inputs()}


def op_types(model):
    return [node.op_type for node in all_nodes(model)]


def run_stock(model, feed):
    """Without the plugin."""
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source).run(None, feed)


def profiled_op_types(path, feed, *, with_plugin):
    """The operators that really run, when a host opens the file as it is."""
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, f"{path}.profile"
    if with_plugin:
        options.register_custom_ops_library(ortdeform.library_path())
    session = onnxruntime.InferenceSession(path, options)
    session.run(None, feed)
    events = json.loads(Path(session.end_profiling()).read_text())
    return [event["args"]["op_name"] for event in events if event["name"].endswith("_kernel_time")]
