"""Layer<channels_last_x>(T(X)) = Layer(X), and Layer<channels_last_y>(...) = T(Layer(...))

T is the Transpose from [N, C, H, W] to [N, H, W, C], in which the kernels work. A map that only
our convolutions write and read stays in that order, and a T that the model has itself is dropped.
"""

from collections.abc import Collection

import onnx_ir as ir

from ...operators import ALL_OPERATORS
from ..helpers.editing import absorb, set_input
from ..helpers.reading import input_of, is_standard, only_reader

_TO_CHANNELS_LAST, _TO_CHANNELS_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_FLAGS = {"X": "channels_last_x", "residual": "channels_last_residual"}


def keep_channels_last(conv: ir.Node, convs: Collection[ir.Node]) -> bool:
    """`convs` come here in the graph's order."""
    turned = [_read_before_transpose(conv, name) for name in _FLAGS]
    return _write_channels_last(conv, convs) or any(turned)


def _read_before_transpose(conv: ir.Node, name: str) -> bool:
    value = input_of(conv, name)
    producer = value.producer() if value else None
    if producer is None or not _is_transpose(producer, _TO_CHANNELS_FIRST):
        return False
    set_input(conv, name, producer.inputs[0])
    conv.attributes.add(ir.AttrInt64(_FLAGS[name], 1))
    return True


def _write_channels_last(conv: ir.Node, convs: Collection[ir.Node]) -> bool:
    result = conv.outputs[0]
    if (reader := only_reader(result)) and _is_transpose(reader, _TO_CHANNELS_LAST):
        absorb(conv, reader)
    else:
        reads = [(node, _flag_for(node, at) if node in convs else "") for node, at in result.uses()]
        # A residual can add axes, which the first input of a convolution cannot have.
        is_map = input_of(conv, "residual") is None or any(f == _FLAGS["X"] for _, f in reads)
        if result.is_graph_output() or not is_map or not all(flag for _, flag in reads):
            return False
        for node, flag in reads:
            node.attributes.add(ir.AttrInt64(flag, 1))
        if result.shape is not None and len(result.shape) == 4:
            result.shape = ir.Shape([result.shape[axis] for axis in _TO_CHANNELS_LAST])
    conv.attributes.add(ir.AttrInt64("channels_last_y", 1))
    return True


def _flag_for(conv: ir.Node, input_index: int) -> str:
    return _FLAGS.get(ALL_OPERATORS[conv.op_type].inputs[input_index], "")


def _is_transpose(node: ir.Node, order: tuple[int, ...]) -> bool:
    return is_standard(node, "Transpose") and tuple(node.attributes.get_ints("perm", ())) == order
