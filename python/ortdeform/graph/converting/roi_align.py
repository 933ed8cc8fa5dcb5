"""RoiAlign<mode = avg>(X, rois, batch_indices) = ortdeform.RoiAlign(X, rois, batch_indices)

Until opset 16, the standard node had the coordinates that are now called `output_half_pixel`.
"""

import onnx_ir as ir

from ...operators import DOMAIN, DOMAIN_VERSION
from ..helpers.editing import make_ours
from ..helpers.reading import is_standard
from ..helpers.shapes import infer_shapes
from ..report import Report

_FIRST_OPSET_WITH_HALF_PIXEL = 16
_MOST = {"output_height": 1024, "output_width": 1024, "sampling_ratio": 256}


def use_plugin_roi_align(model: ir.Model, report: Report) -> bool:
    nodes = [node for node in model.graph.all_nodes() if _has_our_settings(node)]
    if not all(map(_types_of, nodes)):
        infer_shapes(model)
    nodes = [node for node in nodes if _types_of(node) == {ir.DataType.FLOAT}]
    for node in nodes:
        is_old = model.opset_imports[""] < _FIRST_OPSET_WITH_HALF_PIXEL
        mode = node.attributes.get_string("coordinate_transformation_mode", "half_pixel")
        attributes = {
            **{n: a for n, a in node.attributes.items() if n in (*_MOST, "spatial_scale")},
            "output_half_pixel": int(is_old or mode != "half_pixel"),
        }
        report.add("converted", node, f"to {DOMAIN}::RoiAlign")
        inputs = dict(zip(("X", "rois", "batch_indices"), node.inputs, strict=True))
        make_ours(node, "RoiAlign", inputs, attributes)
        model.opset_imports.setdefault(DOMAIN, DOMAIN_VERSION)
    return bool(nodes)


def _has_our_settings(node: ir.Node) -> bool:
    return (
        is_standard(node, "RoiAlign")
        and len(node.inputs) == 3
        and node.attributes.get_string("mode", "avg") == "avg"
        and all(node.attributes.get_int(name, 0) <= most for name, most in _MOST.items())
    )


def _types_of(node: ir.Node) -> set[ir.DataType]:
    return {value.dtype for value in (*node.inputs[:2], *node.outputs) if value and value.dtype}
