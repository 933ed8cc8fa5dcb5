"""Computing a few elements of a value, without the tensors from which they come.

An unrolled layer's tensors take gigabytes, and their sizes are written into its constants. But each
element of these operators depends on a few elements of their inputs.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ..helpers.reading import input_at, ints_of, is_standard

Array = NDArray[Any]
Coordinates = Sequence[Array]


class Lazy(NamedTuple):
    shape: tuple[int, ...]
    take: Callable[[Array], Array]
    """From positions in the flattened tensor to their elements."""

    @classmethod
    def of(cls, array: Array) -> "Lazy":
        return cls(array.shape, array.reshape(-1).take)

    @classmethod
    def by_coordinates(cls, shape: Sequence[int], at: Callable[[list[Array]], Array]) -> "Lazy":
        return cls(tuple(shape), lambda flat: at(list(np.unravel_index(flat, shape))))

    def at(self, coordinates: Coordinates) -> Array:
        return self.take(np.asarray(np.ravel_multi_index(coordinates, self.shape)))

    def broadcast(self, shape: tuple[int, ...]) -> "Lazy":
        if shape == self.shape:
            return self
        if math.prod(self.shape) == 1:
            return Lazy(shape, lambda flat: self.take(np.zeros_like(flat)))

        def at(index: list[Array]) -> Array:
            own = index[-len(self.shape) :]
            return self.at(
                [i if size > 1 else 0 * i for i, size in zip(own, self.shape, strict=True)]
            )

        return Lazy.by_coordinates(shape, at)


Operands = Callable[[int], Lazy]


def lazy_output(node: ir.Node, index: int, operand: Operands) -> Lazy:
    """One of the node's outputs. `operand` gives each input that is not a setting.

    Raises ValueError for an operator, or a form of one, that is not known here.
    """
    if is_standard(node, "Split"):
        return _split(node, operand(0), index)
    if not is_standard(node, *_RULES):
        raise ValueError(f"{node.op_type} is not one of its operators")
    return _RULES[node.op_type](node, operand)


def _elementwise(function: Callable[..., Array], operands: Sequence[Lazy]) -> Lazy:
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    alike = [operand.broadcast(shape) for operand in operands]
    return Lazy(shape, lambda flat: function(*(operand.take(flat) for operand in alike)))


def _arithmetic(function: Any, node: ir.Node, operand: Operands) -> Lazy:
    operands = [operand(slot) for slot in range(len(node.inputs))]
    return _elementwise(lambda *terms: functools.reduce(function, terms), operands)


def _floor(_: ir.Node, operand: Operands) -> Lazy:
    return _elementwise(np.floor, [operand(0)])


def _cast(node: ir.Node, operand: Operands) -> Lazy:
    dtype = ir.DataType(node.attributes.get_int("to", 0)).numpy()
    return _elementwise(lambda x: x.astype(dtype), [operand(0)])


def _clip(node: ir.Node, operand: Operands) -> Lazy:
    if not (input_at(node, 1) and input_at(node, 2)):
        raise ValueError("a Clip lacks a bound")
    return _elementwise(np.clip, [operand(slot) for slot in range(3)])


def _reshape(node: ir.Node, operand: Operands) -> Lazy:
    x = operand(0)
    sizes = [size or x.shape[axis] for axis, size in enumerate(ints_of(node, 1, "shape", []))]
    return x._replace(shape=_hollow(x).reshape(sizes).shape)


def _unsqueeze(node: ir.Node, operand: Operands) -> Lazy:
    x = operand(0)
    return x._replace(shape=np.expand_dims(_hollow(x), ints_of(node, 1, "axes", [])).shape)


def _squeeze(node: ir.Node, operand: Operands) -> Lazy:
    x = operand(0)
    return x._replace(shape=_hollow(x).squeeze(tuple(ints_of(node, 1, "axes", [])) or None).shape)


def _hollow(x: Lazy) -> Array:
    """An array of that shape, which takes no memory."""
    return np.broadcast_to(False, x.shape)


def _expand(node: ir.Node, operand: Operands) -> Lazy:
    x = operand(0)
    return x.broadcast(np.broadcast_shapes(x.shape, tuple(ints_of(node, 1, "shape", []))))


def _transpose(node: ir.Node, operand: Operands) -> Lazy:
    x = operand(0)
    order = list(node.attributes.get_ints("perm", range(len(x.shape))[::-1]))
    return Lazy.by_coordinates(
        [x.shape[axis] for axis in order], lambda index: x.at([index[i] for i in np.argsort(order)])
    )


def _window(x: Lazy, spans: dict[int, slice]) -> Lazy:
    kept = [np.arange(size) for size in x.shape]
    for axis, span in spans.items():
        kept[axis] = kept[axis][span]
    return Lazy.by_coordinates(
        list(map(len, kept)), lambda index: x.at(list(map(np.take, kept, index)))
    )


def _slice(node: ir.Node, operand: Operands) -> Lazy:
    starts, ends = ints_of(node, 1, "starts", []), ints_of(node, 2, "ends", [])
    axes = ints_of(node, 3, "axes", list(range(len(starts))))
    spans = map(slice, starts, ends, ints_of(node, 4, "steps", [1] * len(starts)))
    return _window(operand(0), dict(zip(axes, spans, strict=True)))


def _split(node: ir.Node, x: Lazy, index: int) -> Lazy:
    axis, count = node.attributes.get_int("axis", 0), len(node.outputs)
    sizes = ints_of(node, 1, "split", [math.ceil(x.shape[axis] / count)] * count)
    return _window(x, {axis: slice(sum(sizes[:index]), sum(sizes[: index + 1]))})


def _concat(node: ir.Node, operand: Operands) -> Lazy:
    parts, axis = [operand(i) for i in range(len(node.inputs))], node.attributes.get_int("axis", 0)
    ends = np.cumsum([part.shape[axis] for part in parts])
    shape = list(parts[0].shape)
    shape[axis] = int(ends[-1])

    def at(index: list[Array]) -> Array:
        along, choices = index[axis], []
        for part, end in zip(parts, ends, strict=True):
            index[axis] = (along - end) % part.shape[axis]
            choices.append(part.at(index))
        return np.asarray(np.choose(np.searchsorted(ends, along, "right"), choices))

    return Lazy.by_coordinates(shape, at)


def _pad(node: ir.Node, operand: Operands) -> Lazy:
    x, mode = operand(0), node.attributes.get_string("mode", "constant")
    fill = operand(2).take(np.zeros(1, int)) if input_at(node, 2) else 0
    if input_at(node, 3):
        raise ValueError("it pads chosen axes")
    pads = np.reshape(ints_of(node, 1, "pads", []), (2, len(x.shape))).T
    # Each pixel's source, counted from 1. NumPy's modes are ONNX's, and its constant is 0.
    pad: Callable[..., Array] = np.pad
    sources = [pad(np.arange(n) + 1, ends, mode) for n, ends in zip(x.shape, pads, strict=True)]

    def at(index: list[Array]) -> Array:
        source = np.array(list(map(np.take, sources, index)))
        values = x.at(list((source - 1).clip(0)))
        return np.where(source.all(axis=0), values, fill).astype(values.dtype)

    return Lazy.by_coordinates(list(map(len, sources)), at)


def _gather_elements(node: ir.Node, operand: Operands) -> Lazy:
    x, indices, axis = operand(0), operand(1), node.attributes.get_int("axis", 0)

    def at(index: list[Array]) -> Array:
        index[axis] = indices.at(index)
        return x.at(index)

    return Lazy.by_coordinates(indices.shape, at)


def _gather_nd(node: ir.Node, operand: Operands) -> Lazy:
    x, indices, batch = operand(0), operand(1), node.attributes.get_int("batch_dims", 0)
    *outer, depth = indices.shape

    def at(index: list[Array]) -> Array:
        row, rest = index[: len(outer)], index[len(outer) :]
        chosen = [indices.at([*row, np.full_like(row[0], axis)]) for axis in range(depth)]
        return x.at([*row[:batch], *chosen, *rest])

    return Lazy.by_coordinates([*outer, *x.shape[batch + depth :]], at)


_ARITHMETIC = {
    **dict.fromkeys(["Add", "Identity", "Sum"], np.add),
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Sub": np.subtract,
}
_RULES: dict[str, Callable[[ir.Node, Operands], Lazy]] = {
    **{name: functools.partial(_arithmetic, function) for name, function in _ARITHMETIC.items()},
    "Cast": _cast,
    "Clip": _clip,
    "Concat": _concat,
    "Expand": _expand,
    "Floor": _floor,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Transpose": _transpose,
    "Unsqueeze": _unsqueeze,
}
