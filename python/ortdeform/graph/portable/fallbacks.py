"""ortdeform.Op(...) = the function of standard operators in operators/Op.onnxtxt

A file that holds the function runs anywhere. ONNX Runtime prefers a registered kernel to it.
"""

from collections.abc import Collection

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedNodesPass

from ...operators import ALL_OPERATORS, DOMAIN, FIRST_STANDARD_OPSET, POOLINGS
from ..helpers.editing import Inserter, inline_functions_holding, set_input
from ..helpers.reading import constant_of, input_at, input_of, is_ours, is_standard
from ..report import Report
from .old_operators import OpsetError
from .opset import raise_opset

_FIRST_IR_VERSION = 9  # It brought opset 19, and defaults for a function's attributes.
_FIRST_OPSET_WITHOUT_ROI_ALIGN = 22  # ONNX has it there, but ONNX Runtime has no kernel.


def add_fallbacks(
    model: ir.Model, report: Report, may_raise_opset: bool = True, or_fail: bool = False
) -> bool:
    """Give each of our nodes its function, if the model's opset allows it."""
    inline_functions_holding(model, is_ours)
    if not any(map(is_ours, model.graph.all_nodes())):
        return False
    opset = model.opset_imports.setdefault("", FIRST_STANDARD_OPSET)
    if changed := opset < FIRST_STANDARD_OPSET:
        try:
            if not may_raise_opset:
                raise OpsetError("it was asked for")
            raise_opset(model, FIRST_STANDARD_OPSET)
        except OpsetError as error:
            problem = f"needs the plugin, since it stays at opset {opset}: {error}"
            if or_fail:
                raise ValueError(f"The model {problem}") from None
            report.add("left", None, problem)
            report.warnings.append(f"The model {problem}")
            return False
        report.add("converted", None, f"from opset {opset} to {FIRST_STANDARD_OPSET}")

    nodes = list(filter(is_ours, model.graph.all_nodes()))
    for pool in (node for node in nodes if node.op_type in POOLINGS):
        changed |= _complete_pooling(pool, report)
        if opset >= _FIRST_OPSET_WITHOUT_ROI_ALIGN:
            report.add("left", pool, f"ONNX Runtime 1.32 needs the plugin for it at opset {opset}")
    for op_type in sorted(_with_those_called({node.op_type for node in nodes})):
        form = ir.serde.deserialize_function(ALL_OPERATORS[op_type].standard_form)
        form.opset_imports[""] = model.opset_imports[""]  # It uses nothing that changed after 19.
        present = model.functions.get(form.identifier())
        if present is None or ir.to_proto(present) != ir.to_proto(form):
            model.functions[form.identifier()], changed = form, True
            report.add("added", None, f"a standard form of {op_type}, to run without the plugin")
    model.ir_version = max(model.ir_version, _FIRST_IR_VERSION)
    return changed


def _with_those_called(op_types: set[str]) -> set[str]:
    called = (node for name in op_types for node in ALL_OPERATORS[name].standard_form.node)
    return op_types | {node.op_type for node in called if node.domain == DOMAIN}


def inline_fallbacks(op_types: Collection[str], model: ir.Model, report: Report) -> bool:
    """Put the functions that `add_fallbacks` gave in the place of our nodes."""
    nodes = [node for node in model.graph.all_nodes() if is_ours(node, op_types)]
    if not nodes or model.opset_imports[""] < FIRST_STANDARD_OPSET:
        return False
    for node in nodes:
        report.add("converted", node, "to standard operators")
    users_own = {node for node in model.graph.all_nodes() if is_standard(node, "If")}
    passed_in = {value for node in nodes for value in node.inputs}
    InlinePass(lambda function: function.domain == DOMAIN and function.name in op_types)(model)
    for node in list(model.graph.all_nodes()):
        if is_standard(node, "If") and node not in users_own:
            _keep_taken_branch(node, passed_in)
    RemoveUnusedNodesPass()(model)
    if all(node.domain != DOMAIN for node in model.graph.all_nodes()):
        del model.opset_imports[DOMAIN]
    return True


def _complete_pooling(pool: ir.Node, report: Report) -> bool:
    """A function cannot tell that an input is absent, and RoiAlign takes no negative ratio."""
    attributes = pool.attributes
    if is_negative := attributes.get_int("sampling_ratio", 0) < 0:
        attributes.pop("sampling_ratio")
        report.add("converted", pool, "to a sampling_ratio of 0, which means the same")
    if input_of(pool, "offset") is not None or (rois := input_of(pool, "rois")) is None:
        return is_negative
    parts = attributes.get_int("part_size") or attributes.get_int("pooled_size", 1)
    cells = [attributes.get_int(name, parts) for name in ("pooled_height", "pooled_width")]
    insert = Inserter(pool)
    shape = insert("Concat", insert("Shape", rois, end=1), [2, *cells], axis=0)
    set_input(pool, "offset", insert("CastLike", insert("ConstantOfShape", shape), rois))
    report.add("added", pool, "offsets of zero, which its standard form needs")
    return True


def _keep_taken_branch(choice: ir.Node, passed_in: Collection[ir.Value | None]) -> None:
    graph, (test,) = choice.graph, choice.predecessors()
    assert graph is not None
    branch = choice.attributes["then_branch" if _holds(test) else "else_branch"].as_graph()
    nodes, result, replaced = list(branch), branch.outputs.pop(), choice.outputs[0]
    branch.remove(nodes)
    graph.insert_before(choice, nodes)
    if is_standard(nodes[-1], "Sum"):  # More runtimes fuse an Add.
        nodes[-1].op_type = "Add"
    if is_standard(nodes[-1], "Identity"):
        result = nodes[-1].inputs[0] or result
    if result not in passed_in:  # The function's inputs keep their names.
        result.name, result.type, result.shape = replaced.name, replaced.type, replaced.shape
    replaced.replace_all_uses_with(result, replace_graph_outputs=True)
    graph.remove(choice, safe=True)


def _holds(test: ir.Node) -> bool:
    if test.op_type == "OptionalHasElement":
        return input_at(test, 0) is not None
    setting, *case = map(constant_of, test.inputs)
    return bool(setting == case[0] if case else setting)
