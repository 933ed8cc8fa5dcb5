"""Graph rewrites: everything foreign reaches the plugin through these."""

from collections.abc import Callable, Collection
from typing import Literal, get_args

import onnx_ir as ir
from onnx_ir.passes.common import RemoveInitializersFromInputsPass

from .domain import DOMAIN, OP_TYPES, expect_known_version
from .fallbacks import add_fallbacks, inline_fallbacks
from .foreign_nodes import convert_foreign_nodes
from .fusion import fuse_neighbours
from .int8 import use_int8
from .ir_version import lower_ir_version
from .report import Report
from .residual_shapes import name_residual_shapes
from .standard_conv import complete_standard_nodes, use_plugin_nodes
from .unrolled import recover_unrolled

Precision = Literal["float32", "int8"]
Rule = Callable[[ir.Model, Report], None]
"""Edits a model, and notes each change."""


def expect_precision(precision: str) -> None:
    if precision not in get_args(Precision):
        raise ValueError(f"precision is {precision!r}, expected 'float32' or 'int8'")


def rewrite(model: ir.Model, rule: Rule) -> Report:
    expect_known_version(model)
    ir_version, inputs = model.ir_version, list(model.graph.inputs)
    if ir_version < 4:  # Until then every initializer was an input, and yet a constant.
        RemoveInitializersFromInputsPass()(model)
        model.ir_version = 4
    report = Report()
    rule(model, report)
    if report.has_changes or DOMAIN in model.opset_imports:
        lower_ir_version(model, report)
    if not report.has_changes:
        model.ir_version, model.graph.inputs[:] = ir_version, inputs
    return report


def for_plugin(model: ir.Model, report: Report, may_fold_weights: bool = True) -> None:
    convert_foreign_nodes(model, report)
    recover_unrolled(model, report)
    use_plugin_nodes(model, report)
    fuse_neighbours(model, report, may_fold_weights)
    name_residual_shapes(model, report)


def for_anywhere(
    model: ir.Model, report: Report, precision: Precision = "float32", may_raise_opset: bool = True
) -> None:
    """The plugin's nodes, each with a standard form for a host that lacks the plugin."""
    for_plugin(model, report)
    if precision == "int8":
        use_int8(model, report)
    add_fallbacks(model, report, may_raise_opset)


def for_other_runtimes(
    model: ir.Model, report: Report, op_types: Collection[str] = OP_TYPES
) -> None:
    """Standard operators in place of `op_types`, unless the report says why they cannot be."""
    convert_foreign_nodes(model, report)
    recover_unrolled(model, report)
    complete_standard_nodes(model, report)
    if add_fallbacks(model, report):
        inline_fallbacks(model, report, op_types)


def for_other_providers(model: ir.Model, report: Report) -> None:
    """The poolings stay ours: their standard forms are long, and our CPU kernels stand behind."""
    for_other_runtimes(model, report, ["DeformConv"])
