"""Old operators whose meaning in ONNX Runtime changed, which ONNX's version converter overlooks."""

import onnx
import onnx_ir as ir

from ..helpers.editing import Inserter
from ..helpers.reading import constant_of, is_standard


class OpsetError(Exception):
    """The model is as it was."""


def keep_old_meanings(model: ir.Model) -> None:
    """Before the converter: say each in a way that means the same at both opsets."""
    opset = model.opset_imports[""]
    for node in list(model.graph.all_nodes()):
        if is_standard(node, "Dropout") and opset < 12 and len(node.outputs) == 2:
            _make_empty_mask(node, opset)
        elif is_standard(node, "Hardmax") and opset < 13:
            _flatten_for_hardmax(node)
        elif is_standard(node, "Scan") and opset < 9:
            raise OpsetError("its Scan has a batch axis, which later ones lack")
        elif node.domain == "" and not onnx.defs.has(node.op_type):
            raise OpsetError(f"ONNX has no operator {node.op_type} to convert")


def _make_empty_mask(dropout: ir.Node, opset: int) -> None:
    """The mask was all zeros, and is now all ones."""
    x, mask = dropout.inputs[0], dropout.outputs[1]
    if mask.uses() or mask.is_graph_output():
        insert = Inserter(dropout)
        # Until opset 10 it had the data's type.
        zeros = insert("Clip", x, min=0.0, max=0.0) if opset < 10 else insert("Less", x, x)
        zeros.name, zeros.type, zeros.shape = mask.name, mask.type, mask.shape
        mask.replace_all_uses_with(zeros, replace_graph_outputs=True)
    dropout.resize_outputs(1)


def _flatten_for_hardmax(hardmax: ir.Node) -> None:
    """It took all the axes from `axis` on as one."""
    insert, x, axis = Inserter(hardmax), hardmax.inputs[0], hardmax.attributes.get_int("axis", 1)
    if axis == -1:
        return
    rows = insert("Flatten", x, axis=axis)
    hardmax.op_type = "Reshape"
    hardmax.attributes.clear()
    hardmax.resize_inputs(2)
    hardmax.replace_input_with(0, insert("Hardmax", rows, axis=1))
    hardmax.replace_input_with(1, insert("Shape", x))


def restore_old_resizing(graph: ir.Graph) -> None:
    """After the converter. Before opset 11, Resize counted from the first pixel, and `nearest`
    rounded up along an axis that shrank and down along one that grew."""
    for node in list(graph.all_nodes()):
        if not is_standard(node, "Resize"):
            continue
        node.attributes.add(ir.AttrString("coordinate_transformation_mode", "asymmetric"))
        node.attributes.add(ir.AttrString("nearest_mode", "floor"))
        x, _, scales = node.inputs[:3]
        known = constant_of(scales)
        if node.attributes.get_string("mode", "nearest") == "nearest" and (
            known is None or (known < 1).any()
        ):
            insert = Inserter(node)
            one = insert("Constant", value=ir.tensor(1.0, ir.DataType.FLOAT))
            upward = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "ceil"}
            node.replace_input_with(
                0, insert("Resize", x, None, insert("Min", scales, one), **upward)
            )
            node.replace_input_with(2, insert("Max", scales, one))
