"""Where the deformable nodes sampled, in the picture's own pixels.

As in a box, the picture's top left corner is (0, 0), so its first pixel's centre is (0.5, 0.5).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from .. import _kernels
from ..graph.helpers.reading import input_of
from ..graph.report import describe
from ..operators import POOLINGS
from .grids import Affine, Points, along, path_back, plane, window_of
from .probe import WINDOWS, Probe


class Taps(NamedTuple):
    centre: Points
    """Of the output pixel that is nearest to the chosen point."""
    regular: Points
    moved: Points
    """Both lack the samples behind a tap that fell off its map, since nothing is read there."""


class Bins(NamedTuple):
    regular: Points
    moved: Points
    """Both are `[bins, 4]`, as (x1, y1, x2, y2), row by row."""


def stack_of(probe: Probe, layer: int, depth: int) -> list[ir.Node]:
    """That convolution and those that feed it, the latest first. One that reads RoIs has no place
    on the picture, and does not count."""
    layers = [node for node in probe.nodes("DeformConv") if path_back(node, _is_input)]
    if not layers:
        return []
    if not -len(layers) <= layer < len(layers):
        raise ValueError(f"layer is {layer}, but there are {len(layers)} deformable convolutions")
    stack, outputs = [layers[layer]], {node.outputs[0]: node for node in layers}
    while len(stack) < depth and (path := path_back(stack[-1], outputs.__contains__)):
        stack.append(outputs[path[-1]])
    return stack


def trace_taps(probe: Probe, stack: Sequence[ir.Node], point: Points, group: int) -> Taps:
    top = stack[0]
    to_picture = window_of(top, probe).centres.then(_to_picture(probe, top))
    pixel = to_picture.undo(point).round().clip(0, plane(probe.shape(top.outputs[0])) - 1)

    def trace(are_moved: bool) -> Points:
        points = pixel[None]
        for node, earlier in zip(stack, [*stack[1:], None], strict=True):
            window = window_of(node, probe)
            moves = _offsets_at(probe, node, points, group, len(window.taps)) if are_moved else 0
            points = (window.centres(points)[:, None] + window.taps + moves).reshape(-1, 2)
            if earlier is not None:
                size = plane(probe.shape(node.inputs[0]))
                points = points[((points > -1) & (points < size)).all(axis=1)]
                points = _to_output_of(probe, node, earlier)(points)
        return _to_picture(probe, stack[-1])(points[np.isfinite(points).all(axis=1)])

    return Taps(to_picture(pixel), trace(are_moved=False), trace(are_moved=True))


def _offsets_at(probe: Probe, node: ir.Node, points: Points, group: int, taps: int) -> Points:
    """A sample between pixels blends four of them, so it takes the same blend of their offsets."""
    offset, groups = (
        probe.given(input_of(node, "offset")),
        node.attributes.get_int("offset_group", 1),
    )
    assert offset is not None
    if not 0 <= group < groups:
        raise ValueError(f"offset_group is {group}, but {describe(node)} has {groups}")
    planes = offset[0, 2 * taps * group : 2 * taps * (group + 1)]
    by_pixel = planes.reshape(taps, 2, *planes.shape[1:])[:, ::-1].transpose(3, 2, 0, 1)
    last = plane(np.array(offset.shape)) - 1
    low, fraction = np.divmod(points.clip(0, last), 1)
    blend = np.zeros((len(points), taps, 2))
    for corner in np.array([[0, 0], [0, 1], [1, 0], [1, 1]]):
        x, y = np.minimum(low + corner, last).astype(int).T
        blend += np.abs(1 - corner - fraction).prod(axis=1)[:, None, None] * by_pixel[x, y]
    return blend


def _to_output_of(probe: Probe, node: ir.Node, earlier: ir.Node) -> Affine:
    path = path_back(node, lambda value: value is earlier.outputs[0])
    assert path is not None
    return along(path, plane(probe.shape(path[0])), plane(probe.shape(path[-1])), probe)


def _is_input(value: ir.Value) -> bool:
    return value.is_graph_input() and not value.is_initializer()


def _path_to_input(node: ir.Node) -> list[ir.Value]:
    path = path_back(node, _is_input)
    if path is None:
        raise ValueError(f"{describe(node)} does not read the model's input")
    return path


def _to_picture(probe: Probe, node: ir.Node) -> Affine:
    """From the grid of the node's input."""
    path, size = _path_to_input(node), plane(np.array(probe.input.size))
    to_input = along(path, plane(probe.shape(path[0])), size, probe)
    scale, shift = to_input.then(Affine.resizing(1 / np.array(probe.input.scale)))
    return Affine(scale, shift + 0.5)


def find_bins(probe: Probe, box: Points, label: int) -> Bins | None:
    """Those of the RoI that is most like the box. A detection is its RoI, slightly corrected."""
    candidates = []
    for node in probe.nodes(*POOLINGS):
        rois, offset = (probe.given(input_of(node, name)) for name in ("rois", "offset"))
        if rois is not None and offset is not None and len(rois) and not _is_plain(node):
            to_picture = _rois_to_picture(probe, node)
            distances = np.abs(_move_boxes(rois[:, 1:], to_picture) - box).sum(axis=1)
            index = np.nan_to_num(distances, nan=np.inf).argmin()
            roi, own = (array[[index]].astype(np.float32) for array in (rois, offset))
            x = np.empty((0, *probe.shape(node.inputs[0])[1:]), np.float32)
            attributes = {name: attribute.value for name, attribute in node.attributes.items()}
            kernel = getattr(_kernels, node.op_type)(attributes)
            both = (np.array(kernel.bins([x, roi, shifts], label)) for shifts in (None, own))
            bins = Bins(*(_move_boxes(boxes, to_picture) for boxes in both))
            # A first pooling has the same RoIs as the second, and no offsets.
            candidates.append(((distances[index], not own.any()), bins))
    return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _is_plain(pooling: ir.Node) -> bool:
    """Whether its offsets are the zeros that a standard form needs, as for plain RoIAlign."""
    offset = input_of(pooling, "offset")
    cast = offset.producer() if offset else None
    return cast is not None and any(n.op_type == "ConstantOfShape" for n in cast.predecessors())


def _first_window(node: ir.Node) -> ir.Node | None:
    producers = filter(None, (value.producer() for value in reversed(_path_to_input(node))))
    return next((producer for producer in producers if producer.op_type in WINDOWS), None)


def _rois_to_picture(probe: Probe, pooling: ir.Node) -> Affine:
    """RoIs are in the pixels that the first convolution reads, after any resizing in the graph."""
    first = _first_window(pooling) or pooling
    return Affine(np.ones(2), np.full(2, -0.5)).then(_to_picture(probe, first))


def shares_to_picture(probe: Probe, attention: ir.Node) -> Affine:
    """Each level covers, from 0 to 1, what the first convolution reads."""
    first = _first_window(attention)
    size = plane(probe.shape(first.inputs[0]) if first else np.array(probe.input.size))
    return Affine(size, np.zeros(2)).then(_rois_to_picture(probe, attention))


def _move_boxes(boxes: NDArray[Any], mapping: Affine) -> Points:
    return mapping(boxes.reshape(-1, 2)).reshape(-1, 4)
