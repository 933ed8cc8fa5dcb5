"""DeformConv<auto_pad = SAME>(X) = DeformConv(Pad(X)), with ceil(n / stride) outputs on each axis.

Pixels off the map are zeros, so padding the map is the same as moving the taps.
"""

import onnx_ir as ir

from ..helpers.editing import Inserter
from ..helpers.reading import fixed_plane, kernel_of

_FIRST_OPSET_WITH_COMPUTED_PADS = 11


def pad_explicitly(conv: ir.Node, mode: object, opset: int) -> None:
    conv.attributes.add(ir.AttrInt64s("pads", [0] * 4))
    if mode == "VALID":
        return
    if mode not in ("SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"auto_pad is {mode!r}, expected NOTSET, VALID, SAME_UPPER or SAME_LOWER")
    x, kernel = (
        conv.inputs[0],
        kernel_of(conv.inputs[1]) or conv.attributes.get_ints("kernel_shape"),
    )
    strides, dilations = (
        list(conv.attributes[name].as_ints()) for name in ("strides", "dilations")
    )
    if not kernel or min(strides) < 1:
        raise ValueError("auto_pad needs a kernel of a known size, and positive strides")
    reach = [dilation * (size - 1) for size, dilation in zip(kernel, dilations, strict=True)]
    odd_one_first = int(mode == "SAME_LOWER")

    if plane := [1, 1] if strides == [1, 1] else fixed_plane(x):
        totals = [max(r - (n - 1) % s, 0) for r, n, s in zip(reach, plane, strides, strict=True)]
        first = [(total + odd_one_first) // 2 for total in totals]
        last = [total - before for total, before in zip(totals, first, strict=True)]
        conv.attributes.add(ir.AttrInt64s("pads", [*first, *last]))
    elif opset >= _FIRST_OPSET_WITH_COMPUTED_PADS:
        insert = Inserter(conv)
        last_pixel = insert("Sub", insert("Gather", insert("Shape", x), [2, 3]), [1])
        spare = insert("Sub", reach, insert("Mod", last_pixel, strides))
        total = insert("Where", insert("Less", spare, [0]), [0], spare)
        before = insert("Div", insert("Add", total, [odd_one_first]), [2])
        pads = insert("Concat", [0, 0], before, [0, 0], insert("Sub", total, before), axis=0)
        conv.replace_input_with(0, insert("Pad", x, pads))
    else:
        raise ValueError(f"at opset {opset}, auto_pad with a stride needs an input of a fixed size")
