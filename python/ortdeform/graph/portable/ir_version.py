"""A model that uses nothing newer than IR version 9 is a model of that version.

Exporters write the newest that they know, and ONNX Runtime 1.17 refuses anything past 9.
"""

import onnx
import onnx_ir as ir

from ..report import Report

PORTABLE_IR_VERSION = 9
_LAST_PORTABLE_TYPE = ir.DataType.FLOAT8E5M2FNUZ


def lower_ir_version(model: ir.Model, report: Report) -> bool:
    opsets = [onnx.helper.make_opsetid(*entry) for entry in model.opset_imports.items()]
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    nodes = [node for graph in graphs for node in graph.all_nodes()]
    values = [value for node in nodes for value in (*node.inputs, *node.outputs) if value]
    can_be_lowered = (
        model.ir_version > PORTABLE_IR_VERSION
        and onnx.helper.find_min_ir_version_for(opsets, ignore_unknown=True) <= PORTABLE_IR_VERSION
        and all(
            entry.version <= onnx.defs.onnx_opset_version() for entry in opsets if not entry.domain
        )
        and not any(function.overload for function in model.functions.values())
        and all((value.dtype or 0) <= _LAST_PORTABLE_TYPE for value in values)
    )
    if can_be_lowered:
        report.add(
            "converted", None, f"from IR version {model.ir_version} to {PORTABLE_IR_VERSION}"
        )
        model.ir_version = PORTABLE_IR_VERSION
    return can_be_lowered
