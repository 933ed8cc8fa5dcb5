"""ortdeform.Op(...) = the function of standard operators in bodies/Op.onnxtxt

A file that holds the function runs anywhere. ONNX Runtime prefers a registered kernel to it.
"""

import functools
from collections.abc import Collection
from importlib import resources

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedNodesPass

from .domain import DOMAIN, FIRST_STANDARD_OPSET, OP_TYPES
from .editing import Inserter, inline_functions_holding
from .old_operators import OpsetError
from .opset import raise_opset
from .reading import constant_of, input_at, is_standard
from .report import Report

_FIRST_IR_VERSION = 9  # It brought opset 19, and defaults for a function's attributes.
_FIRST_OPSET_WITHOUT_ROI_ALIGN = 22  # ONNX has it there, but ONNX Runtime has no kernel.


def add_fallbacks(model: ir.Model, report: Report, may_raise_opset: bool = True) -> bool:
    """Give each of our nodes its function, and say whether the model now runs without us."""
    inline_functions_holding(model, _is_ours)
    op_types = sorted({node.op_type for node in model.graph.all_nodes() if _is_ours(node)})
    if not op_types:
        return True
    opset = model.opset_imports.setdefault("", FIRST_STANDARD_OPSET)
    if opset < FIRST_STANDARD_OPSET:
        try:
            if not may_raise_opset:
                raise OpsetError("it was asked for")
            raise_opset(model, FIRST_STANDARD_OPSET)
        except OpsetError as error:
            report.add("left", None, f"needs the plugin, since it stays at opset {opset}: {error}")
            return False
        report.add("converted", None, f"from opset {opset} to {FIRST_STANDARD_OPSET}")

    for node in list(model.graph.all_nodes()):
        if _is_ours(node) and node.op_type != "DeformConv":
            _complete_pooling(node, report)
            if opset >= _FIRST_OPSET_WITHOUT_ROI_ALIGN:
                report.add(
                    "left", node, f"ONNX Runtime 1.32 needs the plugin for it at opset {opset}"
                )
    for op_type in op_types:
        body = _body(op_type, model.opset_imports[""])
        present = model.functions.get((DOMAIN, op_type, ""))
        if present is None or ir.to_proto(present) != body:
            model.functions[DOMAIN, op_type, ""] = ir.serde.deserialize_function(body)
            report.add("added", None, f"a standard form of {op_type}, to run without the plugin")
    model.ir_version = max(model.ir_version, _FIRST_IR_VERSION)
    return True


def inline_fallbacks(model: ir.Model, report: Report, op_types: Collection[str]) -> None:
    """Put the functions that `add_fallbacks` gave in the place of our nodes."""
    nodes = [
        node for node in model.graph.all_nodes() if _is_ours(node) and node.op_type in op_types
    ]
    if not nodes:
        return
    for node in nodes:
        report.add("converted", node, "to standard operators")
    users_own = {node for node in model.graph.all_nodes() if is_standard(node, "If")}
    InlinePass(lambda function: function.domain == DOMAIN and function.name in op_types)(model)
    for node in list(model.graph.all_nodes()):
        if is_standard(node, "If") and node not in users_own:
            _keep_taken_branch(node)
    RemoveUnusedNodesPass()(model)
    if all(node.domain != DOMAIN for node in model.graph.all_nodes()):
        del model.opset_imports[DOMAIN]


def _is_ours(node: ir.Node) -> bool:
    return node.domain == DOMAIN and node.op_type in OP_TYPES


@functools.cache
def _body(op_type: str, opset: int) -> onnx.FunctionProto:
    text = (resources.files(__package__) / "bodies" / f"{op_type}.onnxtxt").read_text("utf-8")
    function = ir.serde.deserialize_function(onnx.parser.parse_function(text))
    # It must share the model's opset, and uses nothing that changed after 19.
    function.opset_imports[""] = opset
    return ir.serde.serialize_function(function)


def _complete_pooling(pool: ir.Node, report: Report) -> None:
    """A function cannot tell that an input is absent, and RoiAlign takes no negative ratio."""
    attributes = pool.attributes
    if attributes.get_int("sampling_ratio", 0) < 0:
        attributes.pop("sampling_ratio")
        report.add("converted", pool, "to a sampling_ratio of 0, which means the same")
    if input_at(pool, 2) is not None or (rois := input_at(pool, 1)) is None:
        return
    parts = attributes.get_int("part_size") or attributes.get_int("pooled_size", 1)
    cells = [attributes.get_int(name, parts) for name in ("pooled_height", "pooled_width")]
    insert = Inserter(pool)
    shape = insert("Concat", insert("Shape", rois, end=1), [2, *cells], axis=0)
    pool.resize_inputs(3)
    pool.replace_input_with(2, insert("CastLike", insert("ConstantOfShape", shape), rois))
    report.add("added", pool, "offsets of zero, which its standard form needs")


def _keep_taken_branch(choice: ir.Node) -> None:
    graph, (cast,) = choice.graph, choice.predecessors()
    assert graph is not None
    is_set = bool(constant_of(cast.inputs[0]))
    branch = choice.attributes["then_branch" if is_set else "else_branch"].as_graph()
    nodes, result, replaced = list(branch), branch.outputs.pop(), choice.outputs[0]
    branch.remove(nodes)
    graph.insert_before(choice, nodes)
    if is_standard(nodes[-1], "Identity"):
        result = nodes[-1].inputs[0] or result
    result.name, result.type, result.shape = replaced.name, replaced.type, replaced.shape
    replaced.replace_all_uses_with(result, replace_graph_outputs=True)
    graph.remove(choice, safe=True)
