"""The edits that the rewrites share."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import InlinePass

from ...operators import ALL_OPERATORS, DOMAIN


class Inserter:
    """Puts standard nodes before one node. A list among their inputs becomes a constant."""

    def __init__(self, node: ir.Node) -> None:
        assert node.graph is not None
        self._node, self._graph = node, node.graph
        taken = {output.name for other in self._graph for output in other.outputs}
        names = (f"{node.outputs[0].name}/before_{number}" for number in itertools.count())
        self._names = (name for name in names if name not in taken)

    def __call__(
        self, op_type: str, *inputs: ir.Value | list[int] | None, **attributes: Any
    ) -> ir.Value:
        values = [
            self("Constant", value=ir.tensor(x, ir.DataType.INT64)) if isinstance(x, list) else x
            for x in inputs
        ]
        output = ir.val(next(self._names))
        inserted = ir.node(op_type, values, attributes, outputs=[output], name=output.name)
        self._graph.insert_before(self._node, inserted)
        return output

    def constant(self, array: NDArray[Any]) -> ir.Value:
        value = self("Constant", value=(tensor := ir.tensor(array)))
        value.dtype = tensor.dtype
        return value

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        if value.dtype != dtype:
            shape, value = value.shape, self("Cast", value, to=dtype.value)
            value.dtype, value.shape = dtype, shape
        return value

    def ours(
        self, op_type: str, inputs: Mapping[str, ir.Value | None], attributes: Mapping[str, Any]
    ) -> ir.Value:
        output = self(op_type)
        make_ours(_maker_of(output), op_type, inputs, attributes)
        return output

    def in_its_place(self, named: ir.Value, result: ir.Value) -> ir.Node:
        """The node goes. `result` gets its readers, and the maker of `named` its name."""
        replace_nodes(result, self._node)
        _maker_of(named).name = self._node.name
        return _maker_of(named)


def _maker_of(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node


def set_input(node: ir.Node, name: str, value: ir.Value | None) -> None:
    """For one of our operators. Inputs that are left out at the end take no place."""
    names = ALL_OPERATORS[node.op_type].inputs
    node.resize_inputs(max(len(node.inputs), len(names)))
    node.replace_input_with(names.index(name), value)
    node.resize_inputs(max(index + 1 for index, given in enumerate(node.inputs) if given))


def make_ours(
    node: ir.Node,
    op_type: str,
    inputs: Mapping[str, ir.Value | None],
    attributes: Mapping[str, Any],
) -> None:
    """Turn a node into one of ours, with its name, place and output unchanged."""
    node.domain, node.op_type = DOMAIN, op_type
    node.resize_inputs(0)
    for name in ALL_OPERATORS[op_type].inputs:
        set_input(node, name, inputs.get(name))
    node.attributes.clear()
    for attribute in ir.convenience.convert_attributes(attributes):
        node.attributes.add(attribute)


def new_constant(node: ir.Node, array: NDArray[Any]) -> ir.Value:
    assert node.graph is not None
    names = (f"{node.outputs[0].name}/folded_{number}" for number in itertools.count())
    name = next(name for name in names if name not in node.graph.initializers)
    value = ir.val(name, const_value=ir.tensor(array))
    node.graph.register_initializer(value)
    return value


def replace_constant(node: ir.Node, input_name: str, array: NDArray[Any]) -> None:
    """Give the node a new tensor as that input, because another node may share the old one."""
    set_input(node, input_name, new_constant(node, array))


def replace_nodes(result: ir.Value, *nodes: ir.Node) -> None:
    """`result` gets the name and the readers of the last node's output, and the nodes go."""
    replaced, graph = nodes[-1].outputs[0], nodes[-1].graph
    assert graph is not None
    result.name, result.type, result.shape = replaced.name, replaced.type, replaced.shape
    replaced.replace_all_uses_with(result, replace_graph_outputs=True)
    graph.remove(nodes, safe=True)


def absorb(node: ir.Node, *readers: ir.Node) -> None:
    """`node` now does the work of the only nodes that follow it."""
    replace_nodes(node.outputs[0], *readers)


def inline_functions_holding(model: ir.Model, is_wanted: Callable[[ir.Node], bool]) -> None:
    """A function's types and attributes are only known where it is called. Ours stay whole."""
    holders: set[ir.OperatorIdentifier] = set()

    def holds(function: ir.Function) -> bool:
        return function.domain != DOMAIN and any(
            is_wanted(node) or node.op_identifier() in holders for node in function.all_nodes()
        )

    while found := {key for key, f in model.functions.items() if key not in holders and holds(f)}:
        holders |= found
    if holders:
        InlinePass(lambda function: function.identifier() in holders)(model)
