"""Other projects' attributes, as ours."""

import json
from collections.abc import Mapping
from typing import Any

import onnx_ir as ir

from ..helpers.reading import Window, fixed_plane, is_standard, kernel_of, window_of

_OUR_NAMES = {
    "stride": "strides",
    "padding": "pads",
    "dilation": "dilations",
    "groups": "group",
    "deform_groups": "offset_group",
    "deformable_group": "offset_group",
    "deformable_groups": "offset_group",
}
# The weights say how many outputs there are, and `auto_pad` is read once the node is ours.
_WITHOUT_EFFECT = ("auto_pad", "bias", "im2col_step", "name", "oc", "out_channel")

Inputs = Mapping[str, ir.Value | None]


def conv_attributes(
    given: Mapping[str, Any], defaults: Mapping[str, Any], inputs: Inputs
) -> dict[str, Any]:
    settings = dict(given)
    if "info" in settings or settings.keys() == {"name"}:
        settings |= _plugin_settings(settings.pop("info", ""), inputs["W"])
    rest = {**defaults, **{_OUR_NAMES.get(name, name): value for name, value in settings.items()}}
    attributes: dict[str, Any] = {
        "strides": _pair("stride", rest.pop("strides", None)),
        "dilations": _pair("dilation", rest.pop("dilations", None)),
        "group": _whole("groups", rest.pop("group", 1)),
        "offset_group": _whole("deform_groups", rest.pop("offset_group", 1)),
    }
    attributes["pads"] = _pads(rest.pop("pads", None), given, attributes, inputs)
    if "kernel_shape" in rest:
        attributes["kernel_shape"] = _pair("kernel_shape", rest.pop("kernel_shape"))
    _expect_no_others(rest)
    return attributes


def pooling_attributes(given: Mapping[str, Any]) -> dict[str, Any]:
    rest = dict(given)
    attributes: dict[str, Any] = {
        "pooled_height": _whole("pooled_height", rest.pop("pooled_height", None)),
        "pooled_width": _whole("pooled_width", rest.pop("pooled_width", None)),
        "sampling_ratio": _whole("sampling_ratio", rest.pop("sampling_ratio", 0)),
        **{name: rest.pop(name) for name in ("spatial_scale", "gamma") if name in rest},
    }
    _expect_no_others(rest)
    return attributes


def conv_v3_attributes(given: Mapping[str, Any]) -> dict[str, Any]:
    rest = dict(given)

    def pair(name: str) -> list[int]:
        return [_whole(f"{name}_{axis}", rest.pop(f"{name}_{axis}", None)) for axis in "hw"]

    attributes: dict[str, Any] = {
        "kernel_shape": pair("kernel"),
        "strides": pair("stride"),
        "dilations": pair("dilation"),
        "pads": 2 * pair("pad"),
        "group": _whole("group", rest.pop("group", None)),
        "remove_center": _whole("remove_center", rest.pop("remove_center", 0)),
        "offset_scale": rest.pop("offset_scale", 1.0),
    }
    rest.pop("group_channels", None)  # The input says that too.
    _expect_no_others(rest)
    return attributes


def expect_no_settings(given: Mapping[str, Any]) -> None:
    """Those that tell TensorRT which plugin to load do not count."""
    _expect_no_others({n: v for n, v in given.items() if not n.endswith(("namespace", "version"))})


def _plugin_settings(info: Any, weights: ir.Value | None) -> dict[str, Any]:
    if info:
        try:
            return dict(json.loads(info))
        except (ValueError, TypeError, RecursionError):
            raise ValueError(f"info is {info!r:.200}, expected a JSON object") from None
    if kernel_of(weights) != [3, 3]:
        raise ValueError("info is empty, which is only known to suit CenterNet's 3 x 3 layers")
    return {"stride": 1, "padding": 1, "dilation": 1}


def _pads(
    value: Any, given: Mapping[str, Any], ours: Mapping[str, Any], inputs: Inputs
) -> list[int]:
    """In ONNX's order. mmdeploy writes four as [height, height, width, width]."""
    if not (isinstance(value, list | tuple) and len(value) == 4):
        return 2 * _pair("padding", value)
    pads = [_whole("padding", pad) for pad in value]
    may_be_mmdeploys, may_be_onnxs = pads[::2] == pads[1::2], "pads" in given
    if not (may_be_mmdeploys or may_be_onnxs):
        raise ValueError(f"padding is {pads}, expected [height, height, width, width]")
    readings = [2 * pads[::2]] * may_be_mmdeploys + [pads] * may_be_onnxs
    fitting = [reading for reading in readings if _fits(reading, ours, inputs)] or readings
    # Where the shapes do not tell, the spelling does: OpenVINO's own is `group`.
    return fitting[0 if "groups" in given else -1]


def _fits(pads: list[int], ours: Mapping[str, Any], inputs: Inputs) -> bool:
    """Whether those pads are shown to give the offsets' height and width."""
    x, offset, kernel = inputs["X"], inputs.get("offset"), kernel_of(inputs["W"])
    if not (offset and kernel and min(ours["strides"]) > 0):
        return False
    window = Window.of(kernel, pads, ours["strides"], ours["dilations"])
    if (plane := fixed_plane(x)) and fixed_plane(offset):
        return window.over(plane) == fixed_plane(offset)
    branch = offset.producer()
    return branch is not None and is_standard(branch, "Conv") and window_of(branch) == window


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
