"""Putting DeformAttention in the place of a match."""

import numpy as np
import onnx_ir as ir

from ....operators import KERNEL_TYPES
from ...helpers.editing import Inserter
from ...helpers.reading import constant_of, is_standard
from ...helpers.sizes import behind, reshape_entries, stated_sizes
from ..doubts import Doubt
from .layouts import Match, Operand


def replace(match: Match) -> ir.Node:
    """Nothing is changed if it raises a Doubt."""
    last, (x, _), (grid, _) = match.landmarks.last, match.maps[0].root(), match.grids[0].root()
    (weights, _), result_type = match.weights.root(), last.outputs[0].dtype
    if x.dtype not in (None, *KERNEL_TYPES):
        raise Doubt(f"its type is {x.dtype}, and the plugin has kernels for FLOAT and FLOAT16")
    has_heads = len(stated_sizes(x) or ()) == 4
    needed = set() if has_heads and match.grids[0].steps and match.weights.steps else {"m"}
    if not needed.union(match.points) - {"p"} <= match.sizes.keys():
        raise Doubt("its number of heads, or of a level's points, is not fixed")

    # Mixed types meet in float32, which keeps locations exact beside float16 values.
    types = {value.dtype for value in (x, grid, weights, *last.outputs) if value.dtype is not None}
    dtype = ir.DataType.FLOAT16 if types == {ir.DataType.FLOAT16} else ir.DataType.FLOAT
    insert = Inserter(last)
    if not has_heads:
        x = insert("Reshape", x, [0, 0, match.sizes["m"], match.sizes.get("d", -1)])
    if not match.grids[0].steps:
        grids = insert("Concat", *(operand.end for operand in match.grids), axis=2)
        grid = _by_query(insert, insert("Unsqueeze", grids, [0]), match.sizes["m"], rank=5)
    if not match.weights.steps:
        turned = insert("Transpose", weights, perm=[1, 0, 2, 3])
        weights = _by_query(insert, turned, match.sizes["m"], rank=4)
    reals = {"X": x, "weights": weights, **_locations(insert, grid, dtype)}
    inputs = {
        name: value if types <= {dtype} else insert.cast(value, dtype)
        for name, value in reals.items()
    }
    inputs["shapes"] = _shapes(insert, match.maps)
    if "p" not in match.points:
        inputs["points"] = insert.constant(np.array([match.sizes[p] for p in match.points]))
    result = insert.ours("DeformAttention", inputs, {})
    result.type = ir.TensorType(dtype) if types else None
    return insert.in_its_place(result, insert.cast(result, result_type) if result_type else result)


def _by_query(insert: Inserter, value: ir.Value, heads: int, rank: int) -> ir.Value:
    """From [1, N*M, Q, ...] to [N, Q, M, ...]."""
    by_head = insert("Reshape", value, [-1, heads, *[0] * (rank - 2)])
    return insert("Transpose", by_head, perm=[0, 2, 1, *range(3, rank)])


def _locations(insert: Inserter, grid: ir.Value, dtype: ir.DataType) -> dict[str, ir.Value]:
    """A grid is 2 * locations - 1. Where it was not made so, the node undoes that."""
    *reshaped, made = behind(grid, "Reshape")
    doubled = _other_operand(made, "Sub", 1) or _other_operand(made, "Add", -1)
    if (locations := doubled and _other_operand(doubled, "Mul", 2)) is None:
        half = insert.constant(np.array(0.5, dtype.numpy()))
        return {"locations": grid, "origins": half, "scales": half}
    for reshape in filter(None, (value.producer() for value in reversed(reshaped))):
        locations = insert("Reshape", locations, reshape.inputs[1], **reshape.attributes)
    return {"locations": locations}


def _other_operand(result: ir.Value, op_type: str, number: float) -> ir.Value | None:
    node = result.producer()
    if node is None or not is_standard(node, op_type) or len(node.inputs) != 2:
        return None
    for other, operand in (node.inputs, node.inputs[::-1])[: 1 if op_type == "Sub" else 2]:
        constant = constant_of(operand and behind(operand, "Cast")[-1])
        if constant is not None and constant.shape in ((), (1,)) and constant.item() == number:
            return other
    return None


def _shapes(insert: Inserter, maps: list[Operand]) -> ir.Value:
    sides = [_side(insert, operand.end, axis) for operand in maps for axis in (2, 3)]
    if all(isinstance(side, int) for side in sides):
        return insert.constant(np.reshape(np.array(sides, np.int64), (-1, 2)))
    parts = ([side] if isinstance(side, int) else side for side in sides)
    return insert("Reshape", insert("Concat", *parts, axis=0), [-1, 2])


def _side(insert: Inserter, level: ir.Value, axis: int) -> int | ir.Value:
    """From what the level was reshaped with, if possible, so that it need not be made at all."""
    reshaped = behind(level, "Cast", "Identity")[-1]
    entries, stated = reshape_entries(reshaped), stated_sizes(reshaped)
    if stated and (fixed := stated[axis]):
        return fixed
    if entries and len(entries) == 4 and isinstance(entry := entries[axis], ir.Value):
        return entry
    return insert("Shape", level, start=axis, end=axis + 1)
