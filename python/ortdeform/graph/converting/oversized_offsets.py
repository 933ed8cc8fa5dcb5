"""DCNv2(X, Z) = DeformConv(X, flatten(Z)[:, :channels * oH * oW] as [N, channels, oH, oW])

That is how the kernels of mmcv and its relatives read an offset or a mask Z, whose height and width
they never check. DyHead and DBNet were trained with larger ones than the output.
"""

import onnx_ir as ir

from ..helpers.editing import Inserter, set_input
from ..helpers.reading import (
    Window,
    constant_of,
    fixed_plane,
    input_at,
    input_of,
    ints_of,
    is_standard,
    window_of,
)
from ..report import Report

_TRUE = ir.tensor([True], ir.DataType.BOOL)
_ELEMENTWISE = ("Cast", "Clip", "Identity", "Sigmoid", "Tanh")


def cut_oversized_offsets(conv: ir.Node, opset: int, report: Report) -> None:
    x, weights = conv.inputs[:2]
    doubtful = [name for name in ("offset", "mask") if not _fits(input_of(conv, name), conv)]
    if not doubtful:
        return
    insert, attributes = Inserter(conv), conv.attributes

    def sizes(value: ir.Value | None, *axes: int) -> ir.Value:
        return insert("Gather", insert("Shape", value), list(axes))

    strides, pads = (list(attributes.get_ints(name, ())) for name in ("strides", "pads"))
    dilations = list(attributes.get_ints("dilations", ()))
    # The kernel's size may be known only in a run, so its reach is taken off there.
    spare = list(map(sum, zip(*Window.of([0, 0], pads, strides, dilations), strict=True)))
    reach = insert("Mul", sizes(weights, 2, 3), dilations)
    plane = insert("Div", insert("Sub", insert("Add", sizes(x, 2, 3), spare), reach), strides)
    for name in doubtful:
        given = input_of(conv, name)
        shape = insert("Concat", sizes(given, 0, 1), plane, axis=0)
        kept = insert("ReduceProd", insert("Gather", shape, [1, 2, 3]))
        cut = _first_columns(insert, insert("Flatten", given), kept, opset)
        set_input(conv, name, insert("Reshape", cut, shape))
    report.add("added", conv, "mmcv's reading of offsets that may be larger than the output")


def _first_columns(insert: Inserter, flat: ir.Value, count: ir.Value, opset: int) -> ir.Value:
    if opset >= 10:
        return insert("Slice", flat, [0], count, [1])
    # PyTorch's default was long opset 9, whose Slice takes no computed end.
    return insert(
        "Compress", flat, insert("Expand", insert("Constant", value=_TRUE), count), axis=1
    )


def _fits(value: ir.Value | None, conv: ir.Node, depth: int = 8) -> bool:
    """Whether the value is proven to be as high and wide as the output."""
    if value is None:
        return False
    window, x = window_of(conv), conv.inputs[0]
    if window and (plane := fixed_plane(x)) and fixed_plane(value) == window.over(plane):
        return True
    node = value.producer()
    if node is None or depth == 0:
        return False
    if is_standard(node, "Conv"):
        return node.inputs[0] is x and window is not None and window_of(node) == window
    return _keeps_plane(node) and _fits(node.inputs[0], conv, depth - 1)


def _keeps_plane(node: ir.Node) -> bool:
    """Whether its outputs are as high and wide as its first input."""
    if is_standard(node, "Concat", "Split"):
        return node.attributes.get_int("axis") in (1, -3)
    if is_standard(node, "Slice"):
        return ints_of(node, 3, "axes", []) in ([1], [-3])
    if is_standard(node, "Mul"):
        factor = constant_of(input_at(node, 1))
        return factor is not None and factor.size == 1
    return is_standard(node, *_ELEMENTWISE)
