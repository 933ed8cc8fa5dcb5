"""Graph rewrites: everything foreign reaches the plugin through these."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import get_args

import onnx_ir as ir
from onnx_ir.passes.common import RemoveInitializersFromInputsPass

from ..operators import (
    ALL_OPERATORS,
    CPU_OPERATORS,
    DOMAIN,
    OPERATORS,
    Precision,
    expect_known_version,
)
from .converting.attention import recover_attention
from .converting.foreign_nodes import convert_foreign_nodes
from .converting.roi_align import use_plugin_roi_align
from .converting.standard_conv import complete_standard_nodes, use_plugin_nodes
from .converting.unrolled import recover_unrolled
from .fusing.int8 import use_int8
from .fusing.int16 import use_int16
from .fusing.neighbours import fuse_neighbours
from .fusing.residual_shapes import name_residual_shapes
from .fusing.sample_sums import fuse_into_sample_sums
from .helpers.reading import is_ours
from .portable.fallbacks import add_fallbacks, inline_fallbacks
from .portable.ir_version import lower_ir_version
from .report import Report

Pass = Callable[[ir.Model, Report], bool]
"""Edits a model, and says whether it changed it. The report is for the user alone."""

_CONVERTING: list[Pass] = [convert_foreign_nodes, recover_unrolled]


def expect_precision(precision: str) -> None:
    if precision not in (known := get_args(Precision)):
        raise ValueError(
            f"precision is {precision!r}, expected one of {', '.join(map(repr, known))}"
        )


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


def for_plugin(precision: Precision = "float32", may_fold_weights: bool = True) -> list[Pass]:
    fuse = partial(fuse_neighbours, may_fold_weights=may_fold_weights)
    lowering: dict[Precision, list[Pass]] = {
        "float32": [],
        "int16": [partial(use_int16, may_fold_weights=may_fold_weights)],
        "int8": [use_int8],
    }
    converting = [*_CONVERTING, use_plugin_nodes, recover_attention]
    return [*converting, fuse, fuse_into_sample_sums, *lowering[precision], name_residual_shapes]


def for_cpu(precision: Precision, may_fold_weights: bool) -> list[Pass]:
    return [*for_plugin(precision, may_fold_weights), use_plugin_roi_align]


def without_cpu_operators(model: ir.Model, report: Report) -> bool:
    """Plain layers become standard nodes again, and deformable ones `DeformConv`."""
    if not any(is_ours(node, CPU_OPERATORS) for node in model.graph.all_nodes()):
        return False
    return add_fallbacks(model, report) | inline_fallbacks(CPU_OPERATORS, model, report)


def for_anywhere(precision: Precision, may_raise_opset: bool = True) -> list[Pass]:
    """The plugin's nodes, each with a standard form for a host that lacks the plugin."""
    return [*for_plugin(precision), partial(add_fallbacks, may_raise_opset=may_raise_opset)]


def for_other_runtimes(
    op_types: Collection[str] = ALL_OPERATORS, or_fail: bool = False
) -> list[Pass]:
    """Standard operators in place of `op_types`, if the model's opset allows them."""
    add = partial(add_fallbacks, or_fail=or_fail)
    return [*_CONVERTING, complete_standard_nodes, add, partial(inline_fallbacks, op_types)]


def for_other_providers() -> list[Pass]:
    short = [name for name, operator in OPERATORS.items() if operator.has_short_form]
    return for_other_runtimes([*short, *CPU_OPERATORS])
