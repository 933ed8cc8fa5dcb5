"""DeformConv(X, W, Z[:, :2n], B, Sigmoid(Z[:, 2n:])) = DeformConv<mask_in_offset = 1>(X, W, Z, B)

Z has 3n channels, and is DCNv2's one offset convolution. Libraries cut it with a Split or with
Slices, and many cut three chunks and then join the first two again.
"""

from typing import NamedTuple

import onnx_ir as ir

from ..helpers.editing import set_input
from ..helpers.reading import channel_count, input_of, ints_of, is_standard, only_reader

_CHANNEL_AXES = (1, -3)


class _Channels(NamedTuple):
    """The channels `start` to `end` of `source`."""

    source: ir.Value
    start: int
    end: int


def fuse_mask(conv: ir.Node) -> bool:
    mask = input_of(conv, "mask")
    sigmoid = _private_producer(mask)
    if sigmoid is None or not is_standard(sigmoid, "Sigmoid"):
        return False
    offsets, logits = _channels_of(input_of(conv, "offset")), _channels_of(sigmoid.inputs[0])
    if offsets is None or logits is None:
        return False
    source, third = logits.source, logits.end - logits.start
    expected = _Channels(source, 0, 2 * third), _Channels(source, 2 * third, 3 * third)
    if (offsets, logits) != expected or channel_count(source) != 3 * third:
        return False
    set_input(conv, "offset", source)
    set_input(conv, "mask", None)
    conv.attributes.add(ir.AttrInt64("mask_in_offset", 1))
    return True


def _private_producer(value: ir.Value | None) -> ir.Node | None:
    return value.producer() if value is not None and only_reader(value) else None


def _channels_of(value: ir.Value | None) -> _Channels | None:
    node = _private_producer(value)
    if node is None or value is None or not is_standard(node, "Concat", "Split", "Slice"):
        return None
    if node.op_type == "Concat":
        return _joined(node)
    source = node.inputs[0]
    if source is None or (channels := channel_count(source)) is None:
        return None
    span = _split_span(node, value, channels) if node.op_type == "Split" else _slice(node, channels)
    return _Channels(source, *span) if span else None


def _joined(concat: ir.Node) -> _Channels | None:
    if concat.attributes.get_int("axis") not in _CHANNEL_AXES or len(concat.inputs) != 2:
        return None
    first, second = map(_channels_of, concat.inputs)
    if first and second and first.source is second.source and first.end == second.start:
        return first._replace(end=second.end)
    return None


def _split_span(split: ir.Node, output: ir.Value, channels: int) -> tuple[int, int] | None:
    sizes = ints_of(split, 1, "split", [channels // len(split.outputs)] * len(split.outputs))
    if split.attributes.get_int("axis", 0) not in _CHANNEL_AXES or sum(sizes) != channels:
        return None
    index = split.outputs.index(output)
    return sum(sizes[:index]), sum(sizes[: index + 1])


def _slice(node: ir.Node, channels: int) -> tuple[int, int] | None:
    starts, ends = ints_of(node, 1, "starts", []), ints_of(node, 2, "ends", [])
    axes, steps = ints_of(node, 3, "axes", [0]), ints_of(node, 4, "steps", [1])
    if len(starts) == len(ends) == len(axes) == 1 and axes[0] in _CHANNEL_AXES and steps == [1]:
        return slice(starts[0], ends[0]).indices(channels)[:2]
    return None
