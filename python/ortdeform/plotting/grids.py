"""Where the pixels of one feature map lie on an earlier one.

A point is (x, y), and a pixel's centre has whole coordinates. Windows, pads and slices are followed
exactly. Any other change of size is taken as a resizing.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, NDArray

from ..graph.helpers.reading import input_at
from ..operators import POOLINGS, SAMPLE_SUMS
from .probe import CROPS, WINDOWS, Probe

Points = NDArray[np.float64]


class Affine(NamedTuple):
    scale: Points
    shift: Points

    @classmethod
    def resizing(cls, scale: ArrayLike) -> Self:
        factors = np.asarray(scale, np.float64)
        return cls(factors, (factors - 1) / 2)

    def __call__(self, points: Points) -> Points:
        return points * self.scale + self.shift

    def undo(self, points: Points) -> Points:
        return (points - self.shift) / self.scale

    def then(self, other: "Affine") -> "Affine":
        return Affine(self.scale * other.scale, other(self.shift))


class Window(NamedTuple):
    centres: Affine
    """From an output pixel to its window's centre on the input."""
    taps: Points
    """Each tap from that centre, row by row."""


def plane(shape: NDArray[Any]) -> Points:
    return np.asarray(shape[:-3:-1], np.float64)


def window_of(node: ir.Node, probe: Probe) -> Window:
    def pair(name: str, default: int) -> Points:
        return np.array(node.attributes.get_ints(name, [default] * 2)[1::-1], np.float64)

    has_weights = node.op_type.endswith("Conv")
    kernel = plane(probe.shape(node.inputs[1])) if has_weights else pair("kernel_shape", 1)
    strides, dilations, pads = pair("strides", 1), pair("dilations", 1), pair("pads", 0)
    reach = dilations * (kernel - 1)
    if (mode := node.attributes.get_string("auto_pad", "NOTSET")).startswith("SAME"):
        before, after = (plane(probe.shape(value)) for value in (node.inputs[0], node.outputs[0]))
        total = ((after - 1) * strides + reach + 1 - before).clip(min=0)
        pads = (total + (mode == "SAME_LOWER")) // 2
    taps = np.stack(np.meshgrid(*map(np.arange, kernel)), axis=-1).reshape(-1, 2)
    return Window(Affine(strides, reach / 2 - pads), taps * dilations - reach / 2)


def path_back(start: ir.Node, is_end: Callable[[ir.Value], bool]) -> list[ir.Value] | None:
    """The shortest chain of feature maps from the node's input back to one that `is_end`."""
    reader: dict[ir.Value, ir.Value | None] = dict.fromkeys(filter(None, start.inputs[:1]))
    pending = deque(reader)
    while pending:
        value = pending.popleft()
        if is_end(value):
            path = [value]
            while (later := reader[path[-1]]) is not None:
                path.append(later)
            return path[::-1]
        for source in _feature_maps_read_by(value.producer()):
            if source not in reader:
                reader[source] = value
                pending.append(source)
    return None


def _feature_maps_read_by(node: ir.Node | None) -> Iterator[ir.Value]:
    if node is None or node.op_type in ("Shape", "Size", "RoiAlign", "MaxRoiPool", *POOLINGS):
        return
    has_one_map = node.op_type in (*WINDOWS, *CROPS, *SAMPLE_SUMS)
    yield from filter(None, node.inputs[:1] if has_one_map else node.inputs)
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            read = (value for inner in attribute.as_graph().all_nodes() for value in inner.inputs)
            yield from (value for value in read if value and value.graph is node.graph)


def along(path: Sequence[ir.Value], first: Points, last: Points, probe: Probe) -> Affine:
    """From the grid of the path's first map to that of its last, which have those sizes."""
    mapping, size = Affine.resizing([1, 1]), first
    for node in (value.producer() for value in path[:-1]):
        if node is None or node.op_type not in (*WINDOWS, *CROPS):
            continue
        before, after = probe.shape(node.inputs[0]), probe.shape(node.outputs[0])
        if len(before) == 4 or (len(before) == 3 and node.op_type in CROPS):
            step = window_of(node, probe).centres if node.op_type in WINDOWS else _crop(node, probe)
            mapping = mapping.then(Affine.resizing(plane(after) / size)).then(step)
            size = plane(before)
    return mapping.then(Affine.resizing(last / size))


def _crop(node: ir.Node, probe: Probe) -> Affine:
    def setting(index: int, attribute: str, default: ArrayLike) -> NDArray[Any]:
        given = probe.given(input_at(node, index))
        return (
            np.asarray(node.attributes.get_ints(attribute) or default) if given is None else given
        )

    shape = probe.shape(node.inputs[0])
    scales, shifts = np.ones(len(shape)), np.zeros(len(shape))
    if node.op_type == "Pad":
        axes = setting(3, "axes", range(len(shape)))
        shifts[axes] = -setting(1, "pads", 0)[: len(axes)]
    else:
        starts = setting(1, "starts", 0)
        axes = setting(3, "axes", range(len(starts)))
        shifts[axes] = np.where(starts < 0, starts + shape[axes], starts).clip(0, shape[axes] - 1)
        scales[axes] = setting(4, "steps", 1)
    return Affine(plane(scales), plane(shifts))
