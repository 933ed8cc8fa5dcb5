"""Other projects' nodes compute what ours do, under other names and in another order."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from .domain import DOMAIN, DOMAIN_VERSION, FIRST_STANDARD_OPSET, KERNEL_TYPES
from .editing import inline_functions_holding, make_ours
from .oversized_offsets import cut_oversized_offsets
from .reading import constant_of, filters_of
from .report import Report, describe


@dataclass(frozen=True)
class _Variant:
    domains: tuple[str, ...]
    """Each is also known without a domain."""
    inputs: tuple[str, ...]
    """By our names for them. A `?` marks one that may be left off."""
    becomes: str = "DeformConv"


_OPEN_MMLAB = ("mmcv", "mmdeploy")
_V1, _V2 = ("X", "offset", "W"), ("X", "offset", "mask", "W", "B?")
_VARIANTS = {
    "MMCVDeformConv2d": _Variant(_OPEN_MMLAB, _V1),
    "MMCVModulatedDeformConv2d": _Variant(_OPEN_MMLAB, _V2),
    "MMCVDeformRoIPool": _Variant(_OPEN_MMLAB, ("X", "rois", "offset?"), "DeformRoIPool"),
    "DeformableConv2D": _Variant(("org.openvinotoolkit",), _V1),
    "DCNv2_2": _Variant((), _V2),
    "DCNv2": _Variant(("yolact",), _V2),
    "DCNv2Plugin": _Variant((), _V2),
    "Plugin": _Variant((), ("X", "offset", "W", "B?")),  # Its offset holds the mask's logits too.
}
_WITHOUT_KERNEL = ("MMCVMultiScaleDeformableAttention", "TRTDCNv3")
_OUR_INPUTS = {
    "DeformConv": ("X", "W", "offset", "B", "mask"),
    "DeformRoIPool": ("X", "rois", "offset"),
}
_OUR_NAMES = {
    "stride": "strides",
    "padding": "pads",
    "dilation": "dilations",
    "groups": "group",
    "deform_groups": "offset_group",
    "deformable_groups": "offset_group",
}
_WITHOUT_EFFECT = ("bias", "im2col_step")


def convert_foreign_nodes(model: ir.Model, report: Report) -> None:
    def is_foreign(node: ir.Node) -> bool:
        return _is_known(node) and node.op_identifier() not in model.functions

    inline_functions_holding(model, is_foreign)
    domains = set()
    for node in list(model.graph.all_nodes()):
        if node.op_type in _WITHOUT_KERNEL:
            report.add("left", node, "the plugin has no kernel for this operator")
        elif is_foreign(node):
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


def _is_known(node: ir.Node) -> bool:
    variant = _VARIANTS.get(node.op_type)
    if variant is None or node.domain not in ("", *variant.domains):
        return False
    return node.op_type != "Plugin" or node.attributes.get_string("name") == "DCNv2"


def _convert(node: ir.Node, opset: int, report: Report) -> None:
    variant = _VARIANTS[node.op_type]
    inputs = _named_inputs(node, variant)
    given = {name: attribute.value for name, attribute in node.attributes.items()}
    if variant.becomes == "DeformRoIPool":
        attributes = _pooling_attributes(given)
        offset = constant_of(inputs["offset"])
        if offset is not None and offset.size == 0:  # That is how mmcv 1 says "none".
            inputs["offset"] = None
    elif node.op_type == "Plugin":
        attributes = {**_conv_attributes(_plugin_settings(given, inputs["W"])), "mask_in_offset": 1}
    else:
        attributes = _conv_attributes(given)

    ordered = [inputs.get(name) for name in _OUR_INPUTS[variant.becomes]]
    make_ours(node, variant.becomes, ordered, attributes)
    if "mask" in inputs:
        cut_oversized_offsets(node, opset, report)


def _named_inputs(node: ir.Node, variant: _Variant) -> dict[str, ir.Value | None]:
    values = [*node.inputs, *[None] * (len(variant.inputs) - len(node.inputs))]
    if len(values) > len(variant.inputs) or any(
        value is None and not name.endswith("?")
        for name, value in zip(variant.inputs, values, strict=True)
    ):
        names = [value.name if value else "" for value in node.inputs]
        raise ValueError(f"its inputs are {names}, expected {', '.join(variant.inputs)}")
    if len(node.outputs) != 1:
        raise ValueError(f"it has {len(node.outputs)} outputs, expected 1")
    for value in values:
        if value is not None and value.dtype is not None and value.dtype not in KERNEL_TYPES:
            raise ValueError(f"{value.name!r} is {value.dtype}, expected FLOAT or FLOAT16")
    return {name.rstrip("?"): value for name, value in zip(variant.inputs, values, strict=True)}


def _plugin_settings(given: Mapping[str, Any], weights: ir.Value | None) -> Mapping[str, Any]:
    if info := given.get("info"):
        try:
            return dict(json.loads(info))
        except (ValueError, TypeError, RecursionError):
            raise ValueError(f"info is {info!r:.200}, expected a JSON object") from None
    filters = filters_of(weights)
    if filters is None or filters.shape[2:] != (3, 3):
        raise ValueError("info is empty, which is only known to suit CenterNet's 3 x 3 layers")
    return {"stride": 1, "padding": 1, "dilation": 1}


def _conv_attributes(given: Mapping[str, Any]) -> dict[str, Any]:
    rest = {_OUR_NAMES.get(name, name): value for name, value in given.items()}
    attributes: dict[str, Any] = {
        "strides": _pair("stride", rest.pop("strides", None)),
        "pads": 2 * _pair("padding", _one_pad_per_axis(rest.pop("pads", None))),
        "dilations": _pair("dilation", rest.pop("dilations", None)),
        "group": _whole("groups", rest.pop("group", 1)),
        "offset_group": _whole("deform_groups", rest.pop("offset_group", 1)),
    }
    if "kernel_shape" in rest:
        attributes["kernel_shape"] = _pair("kernel_shape", rest.pop("kernel_shape"))
    _expect_no_others(rest)
    return attributes


def _pooling_attributes(given: Mapping[str, Any]) -> dict[str, Any]:
    rest = dict(given)
    attributes: dict[str, Any] = {
        "pooled_height": _whole("pooled_height", rest.pop("pooled_height", None)),
        "pooled_width": _whole("pooled_width", rest.pop("pooled_width", None)),
        "sampling_ratio": _whole("sampling_ratio", rest.pop("sampling_ratio", 0)),
        **{name: rest.pop(name) for name in ("spatial_scale", "gamma") if name in rest},
    }
    _expect_no_others(rest)
    return attributes


def _one_pad_per_axis(pads: Any) -> Any:
    """mmdeploy writes four as [height, height, width, width], which is not ONNX's order."""
    if isinstance(pads, list | tuple) and len(pads) == 4:
        if pads[::2] != pads[1::2]:
            raise ValueError(f"padding is {list(pads)}, expected [height, height, width, width]")
        return pads[::2]
    return pads


def _pair(name: str, value: Any) -> list[int]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    if len(values) not in (1, 2):
        raise ValueError(f"{name} is {values}, expected one or two numbers")
    return [_whole(name, values[0]), _whole(name, values[-1])]


def _whole(name: str, value: Any) -> int:
    if value is None:
        raise ValueError(f"the attribute {name} is missing")
    if not isinstance(value, int | float) or value % 1 or abs(value) >= 2**63:
        raise ValueError(f"{name} is {value!r}, expected a whole number")
    return int(value)


def _expect_no_others(rest: Mapping[str, Any]) -> None:
    if unknown := [name for name in rest if name not in _WITHOUT_EFFECT]:
        raise ValueError(f"the meaning of its attribute {unknown[0]!r} is not known")
