"""Other projects' nodes compute what ours do, under other names and in another order."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from ...operators import DOMAIN, DOMAIN_VERSION, FIRST_STANDARD_OPSET, KERNEL_TYPES
from ..helpers.editing import inline_functions_holding, make_ours
from ..helpers.reading import constant_of, input_at, kernel_of
from ..report import Report, describe
from .auto_pad import pad_explicitly
from .foreign_attention import convert_attention
from .foreign_attributes import (
    conv_attributes,
    conv_v3_attributes,
    expect_no_settings,
    pooling_attributes,
)
from .oversized_offsets import cut_oversized_offsets


@dataclass(frozen=True)
class _Variant:
    domains: tuple[str, ...]
    """Each is also known without a domain."""
    layouts: tuple[tuple[str, ...], ...]
    """The inputs by our names for them, in each order that is known. `?` may be left off."""
    becomes: str = "DeformConv"
    defaults: Mapping[str, Any] = field(default_factory=dict)


_OPEN_MMLAB = ("mmcv", "mmdeploy")
_V1, _V2 = ("X", "offset", "W"), ("X", "offset", "mask", "W", "B?")
_ATTENTION = ("X", "shapes", "starts", "locations", "weights")
_JOINED = ("X", "offset_and_logits", "W", "B?")
_TENSORRT_ATTENTION = "MultiscaleDeformableAttnPlugin_TRT"
_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)
_VARIANTS = {
    "MMCVDeformConv2d": _Variant(_OPEN_MMLAB, (_V1,)),
    "MMCVModulatedDeformConv2d": _Variant(_OPEN_MMLAB, (_V2,)),
    "MMCVDeformRoIPool": _Variant(_OPEN_MMLAB, (("X", "rois", "offset?"),), "DeformRoIPool"),
    "DeformableConv2D": _Variant(
        ("org.openvinotoolkit",),
        ((*_V1, "mask?"),),
        defaults={"strides": 1, "pads": 0, "dilations": 1},
    ),
    "DCNv2_2": _Variant((), (_V2,)),
    "DCNv2": _Variant(("yolact",), (_V2,)),
    "DCNv2Plugin": _Variant((), (_V2,)),
    "Plugin": _Variant((), (_JOINED,)),
    # These are made from either of DCNv2's two functions.
    "DCNv2_TRT": _Variant((), (_V2, _JOINED)),
    "_DCNv2": _Variant(("ai.onnx.contrib",), (_V2, _JOINED)),
    "TRTDCNv3": _Variant(("mmdeploy",), (("X", "offset", "mask"),), "DeformConvV3"),
    "MMCVMultiScaleDeformableAttention": _Variant(_OPEN_MMLAB, (_ATTENTION,), "DeformAttention"),
    _TENSORRT_ATTENTION: _Variant(
        ("nvidia", "trt", "trt.plugins"), (_ATTENTION,), "DeformAttention"
    ),
}


def convert_foreign_nodes(model: ir.Model, report: Report) -> bool:
    def is_foreign(node: ir.Node) -> bool:
        return _is_known(node) and node.op_identifier() not in model.functions

    inline_functions_holding(model, is_foreign)
    domains = set()
    for node in list(model.graph.all_nodes()):
        if is_foreign(node):
            domains.add(node.domain)
            report.add("converted", node, f"to {DOMAIN}::{_VARIANTS[node.op_type].becomes}")
            try:
                _convert(node, model.opset_imports.setdefault("", FIRST_STANDARD_OPSET), report)
            except ValueError as error:
                raise ValueError(
                    f"The node {describe(node)} cannot be converted: {error}"
                ) from None
            model.opset_imports[DOMAIN] = DOMAIN_VERSION
    if domains:
        for domain in domains - {"", *(node.domain for node in model.graph.all_nodes())}:
            model.opset_imports.pop(domain, None)
    return bool(domains)


def _is_known(node: ir.Node) -> bool:
    variant = _VARIANTS.get(node.op_type)
    if variant is None or node.domain not in ("", *variant.domains):
        return False
    return node.op_type != "Plugin" or node.attributes.get_string("name") == "DCNv2"


def _convert(node: ir.Node, opset: int, report: Report) -> None:
    variant = _VARIANTS[node.op_type]
    layout = _layout(node, variant)
    inputs = _named_inputs(node, layout)
    given = {name: attribute.value for name, attribute in node.attributes.items()}
    if variant.becomes == "DeformAttention":
        expect_no_settings(given)
        convert_attention(node, inputs, node.op_type == _TENSORRT_ATTENTION)
        return
    if variant.becomes == "DeformConvV3":
        attributes = conv_v3_attributes(given)
    elif variant.becomes == "DeformRoIPool":
        attributes = pooling_attributes(given)
        offset = constant_of(inputs["offset"])
        if offset is not None and offset.size == 0:  # That is how mmcv 1 says "none".
            inputs["offset"] = None
    else:
        attributes = conv_attributes(given, variant.defaults, inputs)
        if layout == _JOINED:
            inputs["offset"], attributes["mask_in_offset"] = inputs["offset_and_logits"], 1

    make_ours(node, variant.becomes, inputs, attributes)
    if (auto_pad := given.get("auto_pad") or "NOTSET") != "NOTSET":
        pad_explicitly(node, auto_pad, opset)
    if layout == _V2:
        cut_oversized_offsets(node, opset, report)


def _layout(node: ir.Node, variant: _Variant) -> tuple[str, ...]:
    """Of the two that may have four inputs, one ends in weights and the other in a bias."""
    if len(variant.layouts) == 1:
        return variant.layouts[0]
    return _V2 if input_at(node, 4) or kernel_of(input_at(node, 3)) else _JOINED


def _named_inputs(node: ir.Node, layout: tuple[str, ...]) -> dict[str, ir.Value | None]:
    values = [*node.inputs, *[None] * (len(layout) - len(node.inputs))]
    if len(values) > len(layout) or any(
        value is None and not name.endswith("?") for name, value in zip(layout, values, strict=True)
    ):
        names = [value.name if value else "" for value in node.inputs]
        raise ValueError(f"its inputs are {names}, expected {', '.join(layout)}")
    if len(node.outputs) != 1:
        raise ValueError(f"it has {len(node.outputs)} outputs, expected 1")
    for name, value in zip(layout, values, strict=True):
        first, second = _INTEGERS if name in ("shapes", "starts") else KERNEL_TYPES
        if value is not None and value.dtype not in (None, first, second):
            raise ValueError(f"{value.name!r} is {value.dtype}, expected {first} or {second}")
    return {name.rstrip("?"): value for name, value in zip(layout, values, strict=True)}
