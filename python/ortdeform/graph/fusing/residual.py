"""Layer(...) + R = Layer(..., residual = R), and Linear(X, W) + B = Linear(X, W, B)

A residual broadcasts as Add does, so that the first holds whatever its shape. That is slow, and a
sum is left alone where the file shows that it broadcasts.
"""

import onnx_ir as ir

from ..helpers.editing import absorb, set_input
from ..helpers.reading import constant_of, input_of, is_standard, only_reader, stored_weights


def fuse_bias(linear: ir.Node) -> bool:
    add, addend = _sum_after(linear)
    if add is None or linear.op_type != "Linear" or input_of(linear, "B") is not None:
        return False
    weights, bias = (stored_weights(linear, value) for value in (input_of(linear, "W"), addend))
    axis = 0 if linear.attributes.get_int("transposed") else 1
    if weights is None or bias is None or list(bias.shape) != [weights.shape[axis]]:
        return False
    _take_over(linear, add, "B", addend)
    return True


def fuse_residual(layer: ir.Node) -> bool:
    add, addend = _sum_after(layer)
    if add is None or addend is None or input_of(layer, "residual") is not None:
        return False
    if constant_of(addend) is not None or _are_unlike(layer.outputs[0].shape, addend.shape):
        return False
    _take_over(layer, add, "residual", addend)
    return True


def _sum_after(layer: ir.Node) -> tuple[ir.Node, ir.Value | None] | tuple[None, None]:
    add = only_reader(result := layer.outputs[0])
    if add is None or not is_standard(add, "Add") or layer.attributes.get_int("activation"):
        return None, None
    return add, add.inputs[1 if add.inputs[0] is result else 0]


def _take_over(layer: ir.Node, add: ir.Node, name: str, addend: ir.Value | None) -> None:
    add.prepend(layer)  # The addend may be made after the layer.
    absorb(layer, add)
    set_input(layer, name, addend)


def _are_unlike(first: ir.Shape | None, second: ir.Shape | None) -> bool:
    if first is None or second is None:
        return False
    return len(first) != len(second) or any(
        (one == 1) != (other == 1) for one, other in zip(first[1:], second[1:], strict=True)
    )
