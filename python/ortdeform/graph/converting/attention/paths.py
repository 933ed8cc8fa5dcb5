"""Finding attention's landmarks, and the nodes that arrange its operands for them."""

from collections.abc import Sequence
from typing import NamedTuple

import onnx_ir as ir

from ...helpers.reading import constant_of, input_at, ints_of, is_standard
from ...helpers.sizes import REGROUPING, behind

CUTS = ("Gather", "Slice", "Split")
_PASSED = (*REGROUPING, "Cast")

Path = list[ir.Node]
"""One Transpose and, where there are several levels, one cut, in their order. Between and after
them the elements are only regrouped."""


class Landmarks(NamedTuple):
    samplers: list[ir.Node]
    concat: ir.Node | None
    weights: ir.Value
    product: ir.Node
    sum: ir.Node
    last: ir.Node
    """The Transpose that gives the result."""


def landmarks_of(last: ir.Node) -> Landmarks | None:
    total = _maker(input_at(last, 0), "ReduceSum") if is_standard(last, "Transpose") else None
    product = _maker(input_at(total, 0), "Mul") if total else None
    if total is None or product is None or len(last.attributes.get_ints("perm", ())) != 3:
        return None
    for samples, weights in zip(product.inputs, reversed(product.inputs), strict=True):
        concat = _maker(samples, "Concat")
        found = [_maker(part, "GridSample") for part in (concat.inputs if concat else [samples])]
        samplers = [node for node in found if node and len(node.inputs) == 2 and all(node.inputs)]
        if weights is not None and 0 < len(samplers) == len(found):
            return Landmarks(samplers, concat, weights, product, total, last)
    return None


def paths_to(ends: Sequence[ir.Value | None]) -> list[Path] | None:
    """If the values are the parts of one transposed tensor, in order, then the way to each."""
    paths = [_path_to(end, is_cut=len(ends) > 1) for end in ends]
    if not all(paths) or len({path[0].inputs[0] for path in paths}) != 1:
        return None
    cuts = [node for path in paths for node in path if node.op_type in CUTS]
    if len({(cut.op_type, cut.inputs[0], axis_of(cut)) for cut in cuts}) > 1:
        return None
    return paths if not cuts or _are_in_order(cuts, paths, ends) else None


def axis_of(cut: ir.Node) -> int | None:
    if cut.op_type != "Slice":
        return cut.attributes.get_int("axis", 0)
    axes = ints_of(cut, 3, "axes", [])
    return axes[0] if len(axes) == 1 and ints_of(cut, 4, "steps", [1]) == [1] else None


def _maker(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    node = behind(value, *_PASSED)[-1].producer() if value else None
    return node if node and is_standard(node, *op_types) and input_at(node, 0) else None


def _path_to(value: ir.Value | None, is_cut: bool) -> Path:
    path, wanted = [], {"Transpose", *CUTS} if is_cut else {"Transpose"}
    while wanted:
        if (node := _maker(value, *wanted)) is None:
            return []
        wanted -= set(CUTS) if node.op_type in CUTS else {node.op_type}
        path.append(node)
        value = node.inputs[0]
    return path[::-1]


def _are_in_order(cuts: list[ir.Node], paths: list[Path], ends: Sequence[ir.Value | None]) -> bool:
    """How long each part is need not be known: what is made of it has a size of its own."""
    if axis_of(cuts[0]) is None:
        return False
    if cuts[0].op_type == "Split":
        reads = (
            end if path[-1] is cuts[0] else path[-1].inputs[0]
            for path, end in zip(paths, ends, strict=True)
        )
        return [behind(value, *_PASSED)[-1] for value in reads if value] == list(cuts[0].outputs)
    firsts = [_number_or_itself(input_at(cut, 1)) for cut in cuts]
    if cuts[0].op_type == "Gather":
        return firsts == list(range(len(cuts)))
    return firsts == [0, *(_number_or_itself(input_at(cut, 2)) for cut in cuts[:-1])]


def _number_or_itself(value: ir.Value | None) -> object:
    number = constant_of(value)
    return value if number is None or number.size != 1 else number.item()
