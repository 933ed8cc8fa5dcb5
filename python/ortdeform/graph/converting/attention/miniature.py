"""Comparing a match with the node that is to replace it, at a small size.

The miniature has the match's own nodes and attributes, with small sizes in place of its own.
"""

import functools
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from ....operators import DOMAIN, DOMAIN_VERSION
from ...helpers.reading import constant_of, input_at
from ...helpers.running import run_once
from ...helpers.writing import GraphWriter
from ..doubts import Doubt
from .layouts import PRODUCT, SUMS, Match, Operand, match_of, shape_of, with_totals
from .paths import CUTS, axis_of, landmarks_of
from .replacing import replace

_TOLERANCE = 1e-4


def expect_same_results(match: Match, opset: int) -> None:
    if difference := _difference(ir.to_proto(_Miniature(match, opset).model).SerializeToString()):
        raise Doubt(difference)


@functools.lru_cache(maxsize=16)  # A model's layers mostly have the same miniature.
def _difference(miniature: bytes) -> str | None:
    proto, random = onnx.load_from_string(miniature), np.random.default_rng(0)
    model = ir.from_proto(proto)
    feed = {
        str(value.name): random.uniform(-1.2, 1.2, value.shape.numpy()).astype(np.float32)
        for value in model.graph.inputs
        if value.shape is not None
    }
    try:
        expected = run_once(proto, feed)
        landmarks = landmarks_of(model.graph[-1])
        assert landmarks is not None
        replace(match_of(landmarks))
        model.opset_imports[DOMAIN] = DOMAIN_VERSION
        actual = run_once(ir.to_proto(model), feed)
        share = np.abs(actual - expected).max() / np.abs(actual).max()
    except ValueError as error:
        return f"trying it fails with: {error}"
    return None if share <= _TOLERANCE else f"its results differ by {share:.2%} of the largest"


class _Miniature:
    def __init__(self, match: Match, opset: int) -> None:
        sizes = {"n": 2, "m": 3, "d": 4, "q": 5}
        for level, points in enumerate(match.points):
            sizes |= {f"h{level}": 3 + level % 4, f"w{level}": 7 + level % 3, points: 6 + level % 2}
        self._sizes, self._points = with_totals(sizes, match.points), match.points
        self._write = write = GraphWriter(opset)
        # What each operand's levels are cut from, and how many steps lead there.
        self._shared: dict[str, tuple[ir.Value, int]] = {}

        landmarks = match.landmarks
        parts = [
            self._copy(sampler, self._arranged("map", maps, i), self._arranged("grid", grid, i))
            for i, (sampler, maps, grid) in enumerate(
                zip(landmarks.samplers, match.maps, match.grids, strict=True)
            )
        ]
        if landmarks.concat is not None:
            parts = [self._copy(landmarks.concat, *map(self._laid_out, parts, match.parts))]
        weights = self._arranged("weights", match.weights, 0)
        product = write("Mul", self._laid_out(parts[0], PRODUCT), weights)
        axes = input_at(landmarks.sum, 1)
        if axes is None or (summed := constant_of(axes)) is None:
            raise Doubt("the axis of its sum is not fixed")
        sums = self._copy(landmarks.sum, product, summed)
        self.model = write.model(self._copy(landmarks.last, self._laid_out(sums, SUMS)))

    def _arranged(self, role: str, operand: Operand, level: int) -> ir.Value:
        if role in self._shared:
            value, done = self._shared[role]
        else:
            shape = shape_of(operand.root()[1], self._sizes)
            value, done = self._write.input(f"{role}_{level}", shape), 0
        for index, (node, layout) in enumerate(operand.steps[done:], done):
            if node.op_type in CUTS:
                whole, _ = self._shared.setdefault(role, (self._laid_out(value, layout), index))
                value = self._part(whole, node, layout, level)
            else:
                value = self._copy(node, self._laid_out(value, layout))
        return self._laid_out(value, operand.layout)

    def _part(self, whole: ir.Value, cut: ir.Node, layout: str, level: int) -> ir.Value:
        """The cut's parts are known to be in order, so only its axis is its own."""
        levels, axes = range(len(self._points)), layout.split()
        names = [
            f"h{i}*w{i}" if "s" in axes else "1" if "l" in axes else self._points[i] for i in levels
        ]
        *before, length = shape_of(" ".join(names[: level + 1]), self._sizes)
        return self._write("Slice", whole, [sum(before)], [sum(before) + length], [axis_of(cut)])

    def _laid_out(self, value: ir.Value, layout: str) -> ir.Value:
        return self._write("Reshape", value, shape_of(layout, self._sizes))

    def _copy(self, node: ir.Node, *inputs: Any) -> ir.Value:
        return self._write(node.op_type, *inputs, **node.attributes)
