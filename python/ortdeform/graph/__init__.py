"""Graph rewrites: everything foreign reaches the plugin through these."""

import copy
from collections.abc import Callable
from typing import Literal

import onnx
import onnx_ir as ir

from ..model_files import ModelSource, embed_external_data, read_model
from .domain import expect_known_version
from .standard_conv import use_plugin_nodes, use_standard_nodes

__all__ = ["optimize", "rewrite", "use_plugin_nodes", "use_standard_nodes"]


def optimize(model: ModelSource, *, precision: Literal["float32"] = "float32") -> onnx.ModelProto:
    """Return a copy of `model` whose standard `DeformConv` nodes are the plugin's.

    `model` is a path, bytes or a `ModelProto`. A file's external data is loaded into the result.
    Nodes that the plugin has no kernel for, such as those in float64, stay as they are.
    """
    if precision != "float32":
        raise ValueError(f"precision is {precision!r}, expected 'float32'")
    original = read_model(model)
    optimized = rewrite(original, use_plugin_nodes) or copy.deepcopy(original)
    embed_external_data(optimized, model)
    return optimized


def rewrite(model: onnx.ModelProto, rule: Callable[[ir.Model], bool]) -> onnx.ModelProto | None:
    """Return what `rule` makes of `model`, or None if it reports no change."""
    expect_known_version(model)
    editable = ir.serde.deserialize_model(model)
    if not rule(editable):
        return None
    rewritten = ir.serde.serialize_model(editable)
    rewritten.graph.sparse_initializer.extend(model.graph.sparse_initializer)  # onnx-ir drops them.
    return rewritten
