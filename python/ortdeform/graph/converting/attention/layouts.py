"""The axes that each node's input must have, if a subgraph is attention.

They are named n (images), s (pixels), m (heads), d (channels), q (queries), l (levels), p (a
level's points), k (all points), h and w. A number after a name is the level's.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import onnx_ir as ir

from ...helpers.reading import ints_of
from ...helpers.sizes import free_sizes, stated_sizes
from ..doubts import Doubt
from .paths import CUTS, Landmarks, Path, paths_to

# By rank, before and after the Transpose. The first is taken where the rank is not known.
_MAPS = {4: "n {s} m d", 3: "n {s} m*d"}, {3: "n*m d {s}", 4: "n m d {s}"}
_GRIDS = {6: "n q m l {p} 2", 5: "n q m {k} 2"}, {4: "n*m q {k} 2", 5: "n m q {k} 2"}
_WEIGHTS: tuple[dict[int, str], ...] = {4: "n q m k", 5: "n q m l {p}"}, {}
_KINDS = {
    "n": "images",
    **dict.fromkeys("sqhw", "pixels or queries"),
    **dict.fromkeys("md", "channels"),
    **dict.fromkeys("lpk", "points"),
}


class Step(NamedTuple):
    node: ir.Node
    layout: str
    """Of its first input."""


class Operand(NamedTuple):
    """What a landmark reads, and the steps that lead there. Without any, it is taken as it is."""

    end: ir.Value
    layout: str
    steps: list[Step]

    def root(self) -> tuple[ir.Value, str]:
        if not self.steps:
            return self.end, self.layout
        node, layout = self.steps[0]
        assert node.inputs[0] is not None
        return node.inputs[0], layout


class Match(NamedTuple):
    landmarks: Landmarks
    maps: list[Operand]
    grids: list[Operand]
    weights: Operand
    parts: list[str]
    """The layouts of the Concat's inputs."""
    points: list[str]
    """The name of each level's count. They are all `p` where the graph needs them equal."""
    sizes: Mapping[str, int]
    """Those that the graph fixes."""


PRODUCT, SUMS = "n*m d q k", "n m*d q"


def match_of(landmarks: Landmarks) -> Match:
    maps, grids = ([node.inputs[i] for node in landmarks.samplers] for i in range(2))
    if (map_paths := paths_to(maps)) is None:
        raise Doubt("its levels are not the parts of one channels-last tensor, in order")
    # A simplifier may have folded constant grids and weights, with their arrangement.
    grid_paths = paths_to(grids) or [[] for _ in grids]
    (weights_path,) = paths_to([landmarks.weights]) or [[]]
    is_stacked = landmarks.concat is not None and any(
        len(stated_sizes(part) or ()) == 5 for part in filter(None, landmarks.concat.inputs)
    )
    are_equal = (
        is_stacked
        or len(maps) == 1
        or (bool(grid_paths[0]) and _rank_read_by(grid_paths[0][0]) == 6)
        or (bool(weights_path) and _rank_read_by(weights_path[0]) == 5)
    )
    points = ["p" if are_equal else f"p{level}" for level in range(len(maps))]
    match = Match(
        landmarks,
        [
            _operand(end, f"n*m d h{i} w{i}", path, _MAPS, s=f"h{i}*w{i}")
            for i, (end, path) in enumerate(zip(maps, map_paths, strict=True))
        ],
        [
            _operand(end, f"n*m q {p} 2", path, _GRIDS, k=p)
            for p, end, path in zip(points, grids, grid_paths, strict=True)
        ],
        _operand(landmarks.weights, "n*m 1 q k", weights_path, _WEIGHTS),
        [f"n*m d q {'1 ' * is_stacked}{p}" for p in points],
        points,
        {},
    )
    _expect_free_sizes_in_their_places(match)
    return match._replace(sizes=_solve(match))


def shape_of(layout: str, sizes: Mapping[str, int]) -> list[int]:
    return [math.prod(sizes[name] for name in axis.split("*")) for axis in layout.split()]


def with_totals(sizes: Mapping[str, int], points: list[str]) -> dict[str, int]:
    """Also the sizes that follow from the levels', as far as those are known."""
    totals = {"1": 1, "2": 2, "l": len(points)}
    planes = [f"h{level}*w{level}" for level in range(len(points))]
    for total, terms in (("s", planes), ("k", points)):
        if all(name in sizes for term in terms for name in term.split("*")):
            totals[total] = sum(shape_of(" ".join(terms), sizes))
    return {**sizes, **totals}


def _operand(
    end: ir.Value | None, layout: str, path: Path, tables: tuple[dict[int, str], ...], **part: str
) -> Operand:
    """`part` names the axis that is cut, once it is."""
    assert end is not None
    steps, (table, after), names = [], tables, {"s": "s", "k": "k", "p": "p"}
    for node in path:
        rank = _rank_read_by(node) or next(iter(table))
        if rank not in table:
            raise Doubt(f"{node.op_type} {node.name!r} reads {rank} axes, which do not fit")
        steps.append(Step(node, table[rank].format(**names)))
        names |= part if node.op_type in CUTS else {}
        table = after if node.op_type == "Transpose" else table
    return Operand(end, layout, steps)


def _rank_read_by(node: ir.Node) -> int:
    """0 if it is not known."""
    assert node.inputs[0] is not None
    return len(node.attributes.get_ints("perm", stated_sizes(node.inputs[0]) or ()))


def _solve(match: Match) -> dict[str, int]:
    """Each size that the graph states is the product of some of attention's."""
    facts = list(dict.fromkeys(_facts(match)))
    sizes, count = with_totals({}, match.points), 0
    while count < (count := len(sizes)):
        for axis, size in facts:
            unknown = [name for name in axis.split("*") if name not in sizes]
            if len(unknown) == 1:
                sizes[unknown[0]] = max(size // shape_of(axis, {**sizes, unknown[0]: 1})[0], 1)
        sizes = with_totals(sizes, match.points)
    for axis, size in facts:
        if all(name in sizes for name in axis.split("*")) and shape_of(axis, sizes) != [size]:
            raise Doubt(f"it has an axis of {size} where {shape_of(axis, sizes)[0]} would fit")
    return sizes


def _expect_free_sizes_in_their_places(match: Match) -> None:
    """Nothing is known of them, except that none is of two kinds."""
    kinds: dict[object, str] = {}
    for value, axes in _laid_out(match):
        for index, size in free_sizes(value):
            kind = _KINDS.get(axes[index][0]) if index < len(axes) else None
            if kind and kinds.setdefault(size, kind) != kind:
                raise Doubt(f"one of its free sizes counts both {kinds[size]} and {kind}")


def _facts(match: Match) -> Iterator[tuple[str, int]]:
    for value, axes in _laid_out(match):
        stated = stated_sizes(value) or [None] * len(axes)
        yield from ((axis, n) for axis, n in zip(axes, stated, strict=True) if n is not None)
    for node, layout in match.grids[0].steps:
        if node.op_type == "Split" and "k" in layout.split():
            yield from zip(match.points, ints_of(node, 1, "split", []), strict=False)


def _laid_out(match: Match) -> Iterator[tuple[ir.Value, list[str]]]:
    landmarks, operands = match.landmarks, [*match.maps, *match.grids, match.weights]
    laid_out = [
        *((step.node.inputs[0], step.layout) for operand in operands for step in operand.steps),
        *((operand.end, operand.layout) for operand in operands),
        *zip(landmarks.concat.inputs if landmarks.concat else (), match.parts, strict=False),
        *((value, PRODUCT) for value in landmarks.product.inputs if value is not landmarks.weights),
        (landmarks.sum.inputs[0], PRODUCT),
        (landmarks.last.inputs[0], SUMS),
    ]
    for value, layout in laid_out:
        if value is not None:
            stated, axes = stated_sizes(value), layout.split()
            if stated is not None and len(stated) != len(axes):
                raise Doubt(f"{value.name!r} has {len(stated)} axes, expected {len(axes)}")
            yield value, axes
