"""Graph rewrites: everything foreign reaches the plugin through these."""

import copy
from collections.abc import Callable
from typing import Literal

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..model_files import ModelSource, embed_external_data, folder_of, read_model
from .domain import expect_known_version
from .editing import convolutions
from .fuse_mask import fuse_mask
from .fuse_relu import fuse_relu
from .fuse_scale import fuse_scale
from .residual_shapes import name_residual_shapes
from .standard_conv import use_plugin_nodes, use_standard_nodes

__all__ = ["Rule", "optimize", "prepare_for_plugin", "rewrite", "use_standard_nodes"]

Rule = Callable[[ir.Model], bool]
"""Edits a model, and says whether it changed anything."""


def optimize(model: ModelSource, *, precision: Literal["float32"] = "float32") -> onnx.ModelProto:
    """Return a copy of `model` whose `DeformConv` nodes are the plugin's, fused where they can be.

    `model` is a path, bytes or a `ModelProto`. A file's external data is loaded into the result.
    Nodes that the plugin has no kernel for, such as those in float64, stay as they are.
    """
    if precision != "float32":
        raise ValueError(f"precision is {precision!r}, expected 'float32'")
    original = read_model(model)
    optimized = rewrite(original, model, prepare_for_plugin) or copy.deepcopy(original)
    embed_external_data(optimized, model)
    return optimized


def prepare_for_plugin(model: ir.Model) -> bool:
    converted, fused = use_plugin_nodes(model), False
    for conv in convolutions(model.graph.all_nodes()):
        while fuse_mask(conv) or fuse_scale(conv) or fuse_relu(conv):
            fused = True
    if fused:
        RemoveUnusedNodesPass()(model)
    return name_residual_shapes(model) or converted or fused


def rewrite(model: onnx.ModelProto, source: ModelSource, rule: Rule) -> onnx.ModelProto | None:
    """Return what `rule` makes of the `model` read from `source`, or None if it changes nothing."""
    expect_known_version(model)
    editable = ir.serde.deserialize_model(model)
    if folder := folder_of(source):
        ir.external_data.set_base_dir(editable.graph, folder)
    if not rule(editable):
        return None
    rewritten = ir.serde.serialize_model(editable)
    rewritten.graph.sparse_initializer.extend(model.graph.sparse_initializer)  # onnx-ir drops them.
    return rewritten
