"""What DeformAttention and DeformConvV3 take over from the nodes before them, if nothing else reads
their results:

Op(..., Softmax(Z))                        = Op<softmax = 1>(..., Z)
DeformAttention(..., O + offsets * S, ...) = DeformAttention(..., offsets, ..., origins=O, scales=S)
DeformAttention(Where(P, 0, X), ...)       = DeformAttention(X, ..., padding=P)
"""

import math

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ...operators import SAMPLE_SUMS
from ..helpers.editing import Inserter, set_input
from ..helpers.moved_points import moved_points
from ..helpers.reading import constant_of, input_of, ints_of, is_ours, is_standard
from ..helpers.shapes import infer_shapes
from ..helpers.sizes import REGROUPING, behind, reshape_entries, stated_sizes
from ..report import Report

_FIRST_OPSET_WITH_SOFTMAX_ON_THE_LAST_AXIS = 13
_PASSED = (*REGROUPING, "Cast")


def fuse_into_sample_sums(model: ir.Model, report: Report) -> bool:
    nodes = [node for node in model.graph.all_nodes() if is_ours(node, SAMPLE_SUMS)]
    sources = (behind(weights, *_PASSED)[-1] for weights in filter(None, map(_weights_of, nodes)))
    if any(value.shape is None and _is_made_by(value, "Softmax") for value in sources):
        infer_shapes(model)
    opset, has_fused = model.opset_imports.get("", 0), False
    for node in nodes:
        is_attention = node.op_type == "DeformAttention"
        fusions = {
            "the softmax": _fuse_softmax(node, opset),
            "the forming of its locations": is_attention and _fuse_locations(node),
            "the zeroing of padding": is_attention and _fuse_padding(node),
        }
        if fused := [name for name, is_fused in fusions.items() if is_fused]:
            report.add("fused", node, f"with {', '.join(fused)}")
            has_fused = True
    if has_fused:
        RemoveUnusedNodesPass()(model)
    return has_fused


def _weights_of(node: ir.Node) -> ir.Value | None:
    return input_of(node, "weights" if node.op_type == "DeformAttention" else "mask")


def _is_made_by(value: ir.Value, op_type: str) -> bool:
    node = value.producer()
    return bool(node and is_standard(node, op_type) and node.inputs and all(node.inputs))


def _private_source(value: ir.Value | None, op_type: str) -> ir.Node | None:
    """Through nodes that change no element."""
    if value is None:
        return None
    values = behind(value, *_PASSED)
    types = {each.dtype for each in values}
    if any(_is_made_by(each, "Cast") for each in values) and (len(types) > 1 or None in types):
        return None
    is_private = all(map(_has_one_reader, values))
    return values[-1].producer() if is_private and _is_made_by(values[-1], op_type) else None


def _has_one_reader(value: ir.Value) -> bool:
    """Its shape does not change, so those that read no more than that do not count."""
    readers = [node for node, _ in value.uses() if not is_standard(node, "Shape")]
    return len(readers) == 1 and not value.is_graph_output()


def _fuse_softmax(node: ir.Node, opset: int) -> bool:
    softmax = _private_source(_weights_of(node), "Softmax")
    logits = softmax.inputs[0] if softmax else None
    sizes = stated_sizes(logits) if logits else None
    if softmax is None or logits is None or not sizes or node.attributes.get("softmax"):
        return False
    usual = -1 if opset >= _FIRST_OPSET_WITH_SOFTMAX_ON_THE_LAST_AXIS else 1
    is_last = softmax.attributes.get_int("axis", usual) in (-1, len(sizes) - 1)
    has_all_points = sizes[-1] == _point_count(node) if sizes[-1] else _is_by_group(node, logits)
    if not (is_last and has_all_points):
        return False
    softmax.outputs[0].replace_all_uses_with(logits)
    node.attributes.add(ir.AttrInt64("softmax", 1))
    return True


def _is_by_group(node: ir.Node, logits: ir.Value) -> bool:
    """Whether they are [N, H, W, G, -1] with the sizes of the node's mask, as in InternImage."""

    def asked_for(value: ir.Value | None) -> list[int | ir.Value]:
        entries = (reshape_entries(behind(value, "Cast")[-1]) if value else None) or []
        return [n if isinstance(n, int) else behind(n, "Unsqueeze")[-1] for n in entries]

    pixels, groups = asked_for(_weights_of(node))[:3], node.attributes.get("group")
    expected = [*pixels, groups.value if groups else 1, -1]
    return node.op_type == "DeformConvV3" and len(pixels) == 3 and asked_for(logits) == expected


def _point_count(node: ir.Node) -> int | None:
    if node.op_type == "DeformConvV3":
        kernel, removed = (node.attributes.get(name) for name in ("kernel_shape", "remove_center"))
        if kernel is None or kernel.type != ir.AttributeType.INTS:
            return None
        return math.prod(kernel.as_ints()) - bool(removed and removed.value)
    weights = _weights_of(node)
    counts = (stated_sizes(weights) or [])[3:] if weights else []
    return math.prod(filter(None, counts)) if counts and all(counts) else None


def _fuse_locations(attention: ir.Node) -> bool:
    locations = input_of(attention, "locations")
    if locations is None or input_of(attention, "origins") or input_of(attention, "scales"):
        return False
    is_wide = (
        locations.dtype == ir.DataType.FLOAT
    )  # What was computed wider is never narrowed more.
    if (moved := moved_points(locations, through_casts=is_wide)) is None:
        return False
    insert, scales = Inserter(attention), None

    def typed(value: ir.Value) -> ir.Value:
        return insert.cast(value, ir.DataType.FLOAT) if is_wide else value

    for factor, divides in moved.factors:
        if scales is None:
            scales = insert("Reciprocal", typed(factor)) if divides else typed(factor)
        else:
            scales = insert("Div" if divides else "Mul", scales, typed(factor))
    set_input(attention, "locations", typed(moved.offsets))
    set_input(attention, "origins", typed(moved.origins))
    set_input(attention, "scales", scales)
    return True


def _fuse_padding(attention: ir.Node) -> bool:
    x = input_of(attention, "X")
    where = _private_source(x, "Where")
    if where is None or len(where.inputs) != 3 or input_of(attention, "padding"):
        return False
    is_padding, zero, values = filter(None, where.inputs)
    fill = constant_of(behind(zero, "Cast")[-1])
    if fill is None or fill.size != 1 or fill.any() or not _is_one_for_each_pixel(is_padding):
        return False
    if len(stated_sizes(values) or range(3)) != 3:
        return False
    where.outputs[0].replace_all_uses_with(values)
    insert = Inserter(attention)

    def pixels_of(value: ir.Value | None) -> ir.Value:
        return insert("Gather", insert("Shape", value), [0, 1])

    flags = insert("Expand", is_padding, insert("Concat", pixels_of(values), [1], axis=0))
    padding = insert("Reshape", flags, pixels_of(input_of(attention, "X")))
    set_input(attention, "padding", padding)
    return True


def _is_one_for_each_pixel(flags: ir.Value) -> bool:
    if (sizes := stated_sizes(flags)) is not None:
        return len(sizes) == 3 and sizes[2] == 1
    node = behind(flags, "Cast", "Not")[-1].producer()
    return bool(
        node and is_standard(node, "Unsqueeze") and ints_of(node, 1, "axes", []) in ([2], [-1])
    )
