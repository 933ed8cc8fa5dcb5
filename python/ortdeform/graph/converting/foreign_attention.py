"""Other projects' attention nodes also take each level's start, which follows from the shapes."""

import numpy as np
import onnx_ir as ir

from ..helpers.editing import Inserter
from ..helpers.reading import constant_of
from .foreign_attributes import Inputs


def convert_attention(node: ir.Node, inputs: Inputs, keeps_heads_apart: bool) -> None:
    """With `keeps_heads_apart` the node gives [N, Q, M, D], as TensorRT's plugin does."""
    shapes = inputs["shapes"]
    assert shapes is not None
    _expect_levels_in_order(shapes, inputs["starts"])
    insert = Inserter(node)
    wide = insert.cast(shapes, ir.DataType.INT64)
    result = sums = insert.ours("DeformAttention", {**inputs, "shapes": wide}, {})
    if keeps_heads_apart and len(node.outputs[0].shape or ()) != 3:
        heads = insert("Gather", insert("Shape", inputs["X"]), [2, 3])
        result = insert("Reshape", sums, insert("Concat", [0, 0], heads, axis=0))
    insert.in_its_place(sums, result)


def _expect_levels_in_order(shapes: ir.Value, starts: ir.Value | None) -> None:
    planes, given = constant_of(shapes), constant_of(starts)
    if planes is None or given is None or planes.ndim != 2:
        return
    areas = planes.prod(axis=1, dtype=np.int64)
    if given.tolist() != (expected := (areas.cumsum() - areas).tolist()):
        raise ValueError(f"its levels start at {given.tolist()}, expected {expected}")
