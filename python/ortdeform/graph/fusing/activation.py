"""f(Layer(...)) = Layer<activation = f>(...)

Exporters spell an activation in many ways. So the nodes after a layer are read as a formula of its
result x, with products flattened and terms sorted, and that is looked up.
"""

from typing import NamedTuple

import onnx_ir as ir

from ...operators.cpu_forms import Activation
from ..helpers.editing import absorb
from ..helpers.reading import constant_of, is_standard

_KNOWN = {
    "Relu(x)": Activation.RELU,
    "LeakyRelu(x)": Activation.LEAKY_RELU,
    "Clip(x, 0, 6)": Activation.RELU6,
    "HardSwish(x)": Activation.HARD_SWISH,
    "HardSigmoid(x, 0.166667, 0.5) * x": Activation.HARD_SWISH,
    "Sigmoid(x) * x": Activation.SILU,
    "Gelu(x, none)": Activation.GELU,
    "0.5 * (1 + Erf(0.707107 * x)) * x": Activation.GELU,
}
_FUNCTIONS = ("Clip", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid")
_SETTINGS: dict[str, dict[str, float | str]] = {
    "Clip": {"min": "", "max": ""},  # Until opset 11.
    "Gelu": {"approximate": "none"},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
}
_MOST_NODES = 5


class _Product(NamedTuple):
    coefficient: float = 1
    factors: tuple[str, ...] = ()

    def __str__(self) -> str:
        number = [_text(self.coefficient)] * (self.coefficient != 1 or not self.factors)
        return " * ".join([*number, *sorted(self.factors)])


def fuse_activation(layer: ir.Node) -> bool:
    formulas = {layer.outputs[0]: _Product(1, ("x",))}
    nodes: list[ir.Node] = []
    while len(nodes) < _MOST_NODES and (node := _follow(formulas, layer.graph)):
        nodes.append(node)
        *inner, last = formulas
        is_closed = all(not v.is_graph_output() and set(v.consumers()) <= set(nodes) for v in inner)
        if is_closed and (activation := _KNOWN.get(str(formulas[last]))):
            layer.attributes.add(ir.AttrInt64("activation", activation.value))
            if activation == Activation.LEAKY_RELU:
                layer.attributes.add(
                    ir.AttrFloat32("alpha", node.attributes.get_float("alpha", 0.01))
                )
            absorb(layer, *nodes)
            return True
    return False


def _follow(formulas: dict[ir.Value, _Product], graph: ir.Graph | None) -> ir.Node | None:
    """Add the formula of one more node, all of whose inputs have one or are single numbers."""
    for node in (reader for value in formulas for reader in value.consumers()):
        is_simple = is_standard(node, "Add", "Div", "Mul", *_FUNCTIONS) and node.graph is graph
        if is_simple and node.outputs[0] not in formulas:
            operands = [formulas.get(value) or _number(value) for value in node.inputs if value]
            known = [operand for operand in operands if operand]
            if len(known) == len(node.inputs):
                formulas[node.outputs[0]] = _apply(node, known)
                return node
    return None


def _number(value: ir.Value) -> _Product | None:
    constant = constant_of(value)
    is_single = constant is not None and constant.shape in ((), (1,))
    return _Product(constant.item()) if constant is not None and is_single else None


def _apply(node: ir.Node, operands: list[_Product]) -> _Product:
    first, last = operands[0], operands[-1]
    if node.op_type == "Mul":
        return _Product(first.coefficient * last.coefficient, first.factors + last.factors)
    if node.op_type == "Div" and last.coefficient and not last.factors:
        return _Product(first.coefficient / last.coefficient, first.factors)
    if node.op_type == "Add":
        return _Product(1, (f"({' + '.join(sorted(map(str, operands)))})",))
    settings = [
        node.attributes[name].value if name in node.attributes else default
        for name, default in _SETTINGS.get(node.op_type, {}).items()
    ]
    arguments = [*map(str, operands), *filter(None, map(_text, settings))]
    return _Product(1, (f"{node.op_type}({', '.join(arguments)})",))


def _text(setting: float | str) -> str:
    return setting if isinstance(setting, str) else f"{setting:.6g}"
