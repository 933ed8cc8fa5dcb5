"""DeformConv(...) is about DeformConv<int8 = 1>(...), which is faster where products dominate.

The weights stay in floating point in the file, so it runs as before wherever int8 does not.
"""

import onnx_ir as ir

from ... import _kernels
from ..helpers.reading import filters_of, input_of, is_convolution, is_ours
from ..report import Report

# With fewer channels, sampling takes most of the time, and quantising only adds to it.
_FEWEST_IN_A_GROUP, _FEWEST_IN_AN_OFFSET_GROUP = 16, 8
_FEWEST_IN_ALL, _FEWEST_FOR_ONE_TAP = 32, 64


def use_int8(model: ir.Model, report: Report) -> bool:
    changed = False
    for conv in model.graph.all_nodes():
        is_deformable = is_convolution(conv) or is_ours(conv, ["FusedDeformConv"])
        if not is_deformable or conv.attributes.get_int("int8"):
            continue
        if obstacle := _obstacle(conv):
            kept = "in int16" if conv.attributes.get_int("int16") else "in floating point"
            report.add("left", conv, f"{kept}: {obstacle}")
        else:
            conv.attributes.add(ir.AttrInt64("int8", 1))
            report.add("converted", conv, "to int8")
            changed = True
    return changed


def _obstacle(conv: ir.Node) -> str | None:
    filters = filters_of(input_of(conv, "W"))
    if filters is None:
        return "its weights are not constant"
    outputs, inputs, height, width = filters.shape.numpy()
    groups, offset_groups = (
        max(conv.attributes.get_int(name, 1), 1) for name in ("group", "offset_group")
    )
    shared = groups * inputs // offset_groups
    if (
        min(inputs, outputs // groups) < _FEWEST_IN_A_GROUP
        or shared < _FEWEST_IN_AN_OFFSET_GROUP
        or groups * inputs < (_FEWEST_IN_ALL if height * width > 1 else _FEWEST_FOR_ONE_TAP)
    ):
        return (
            f"it is too narrow to gain, at {inputs} inputs and {outputs // groups} outputs to a "
            f"group, and {shared} channels to an offset group"
        )
    return _kernels.int8_obstacle(inputs, shared, height * width)
