"""Graph rewrites: everything foreign reaches the plugin through these."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import get_args

import onnx_ir as ir
from onnx_ir.passes.common import RemoveInitializersFromInputsPass

from ..operators import DOMAIN, OPERATORS, Precision, expect_known_version
from .converting.foreign_nodes import convert_foreign_nodes
from .converting.standard_conv import complete_standard_nodes, use_plugin_nodes
from .converting.unrolled import recover_unrolled
from .fusing.int8 import use_int8
from .fusing.neighbours import fuse_neighbours
from .fusing.residual_shapes import name_residual_shapes
from .portable.fallbacks import add_fallbacks, inline_fallbacks
from .portable.ir_version import lower_ir_version
from .report import Report

Pass = Callable[[ir.Model, Report], bool]
"""Edits a model, and says whether it changed it. The report is for the user alone."""

_CONVERTING: list[Pass] = [convert_foreign_nodes, recover_unrolled]


def expect_precision(precision: str) -> None:
    if precision not in (known := get_args(Precision)):
        raise ValueError(f"precision is {precision!r}, expected {' or '.join(map(repr, known))}")


def rewrite(model: ir.Model, passes: Sequence[Pass], report: Report | None = None) -> bool:
    """Whether the model changed. Without a `report`, what the user must not miss is logged."""
    expect_known_version(model)
    ir_version, inputs = model.ir_version, list(model.graph.inputs)
    if ir_version < 4:  # Until then every initializer was an input, and yet a constant.
        RemoveInitializersFromInputsPass()(model)
        model.ir_version = 4
    notes = Report() if report is None else report
    changed = False
    for step in passes:
        changed |= step(model, notes)
    if changed or DOMAIN in model.opset_imports:
        changed |= lower_ir_version(model, notes)
    if not changed:
        model.ir_version, model.graph.inputs[:] = ir_version, inputs
    if report is None:
        notes.log_warnings()
    return changed


def for_plugin(may_fold_weights: bool = True) -> list[Pass]:
    fuse = partial(fuse_neighbours, may_fold_weights=may_fold_weights)
    return [*_CONVERTING, use_plugin_nodes, fuse, name_residual_shapes]


def for_anywhere(precision: Precision, may_raise_opset: bool = True) -> list[Pass]:
    """The plugin's nodes, each with a standard form for a host that lacks the plugin."""
    lowering = [use_int8] if precision == "int8" else []
    return [*for_plugin(), *lowering, partial(add_fallbacks, may_raise_opset=may_raise_opset)]


def for_other_runtimes(op_types: Collection[str] = OPERATORS, or_fail: bool = False) -> list[Pass]:
    """Standard operators in place of `op_types`, if the model's opset allows them."""
    add = partial(add_fallbacks, or_fail=or_fail)
    return [*_CONVERTING, complete_standard_nodes, add, partial(inline_fallbacks, op_types)]


def for_other_providers() -> list[Pass]:
    return for_other_runtimes([name for name, op in OPERATORS.items() if op.has_short_form])
