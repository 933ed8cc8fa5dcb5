"""DeformAttention(Pad(X), regular grid + offset * scale, mask) = DeformConvV3(X, offset, mask)

That is InternImage's PyTorch form. With free sizes the grid is not a constant, and the attention
stays, which is the same kernel with more to read.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ...helpers.editing import Inserter, new_constant
from ...helpers.moved_points import MovedPoints, moved_points
from ...helpers.reading import Window, constant_of, input_at, ints_of, is_standard
from ...helpers.running import computed_constant
from ...helpers.sizes import behind, stated_sizes

Floats = NDArray[np.float64]
_ROUNDING_STEPS = 8


def as_conv_v3(attention: ir.Node, opset: int) -> ir.Node | None:
    x, shapes, locations, mask, *others = filter(None, attention.inputs)
    plane = constant_of(shapes)
    if plane is None or len(plane) != 1 or others:
        return None
    moved = moved_points(behind(locations, "Cast", "Reshape")[-1], through_casts=True)
    taps = (stated_sizes(behind(locations, "Cast")[-1]) or [None])[2:4]
    if (
        moved is None
        or len(taps) != 2
        or None in taps
        or moved.offsets.dtype != attention.outputs[0].dtype
    ):
        return None
    size = plane[0].tolist()
    if (found := _settings(moved, size, np.array(taps), opset)) is None:
        return None
    attributes, out = found

    insert = Inserter(attention)
    image, margins = _unpadded(x, size) or (insert("Reshape", x, [0, *size, -1]), [0] * 4)
    for reader in pad.outputs[0].consumers() if (pad := _pad_behind(x)) else ():
        if is_standard(reader, "Shape"):  # Or the Pad would stay for its sizes alone.
            _settle(reader.outputs[0], opset)
    attributes["pads"] = np.add(attributes["pads"], margins).tolist()
    mask = insert("Reshape", mask, [0, *out, -1])
    conv = insert.ours(
        "DeformConvV3", {"X": image, "offset": moved.offsets, "mask": mask}, attributes
    )
    return insert.in_its_place(conv, insert("Reshape", conv, [0, out[0] * out[1], -1]))


def _settings(
    moved: MovedPoints, size: list[int], taps: NDArray[Any], opset: int
) -> tuple[dict[str, Any], list[int]] | None:
    """The attributes that give these very points, and the output's height and width."""
    origins = computed_constant(moved.origins, opset)
    if origins is None or origins.ndim != 4 or origins.shape[3] != 2 * taps.prod():
        return None
    stated = stated_sizes(moved.offsets)
    if stated is None or stated[1:] != list(origins.shape[1:]) or stated[0] == 1 < len(origins):
        return None
    scales = np.ones(origins.shape[3])
    for value, divides in moved.factors:
        if (factor := computed_constant(value, opset)) is None or not factor.all():
            return None
        if factor.shape[-1:] not in ((), (1,), scales.shape[-1:]) or factor.size > len(scales):
            return None
        factor = factor.flatten()
        scales = scales / factor if divides else scales * factor

    # Both are now in pixels, as (y, x).
    out = list(origins.shape[1:3])
    places = origins.reshape(-1, *out, *taps, 2)[..., ::-1] * np.array(size, float) - 0.5
    scales = scales.reshape(-1, 2)[:, ::-1] * size
    rounding = _ROUNDING_STEPS * np.finfo(origins.dtype).eps
    scale = float(f"{scales[0, 0]:.{np.finfo(origins.dtype).precision}g}")
    if not (scale > 0 and np.allclose(scales, scale, rounding, 0) and np.isfinite(places).all()):
        return None
    attributes = _read_window(places[0, :, :, 0], scale, size)
    window = Window.of(*(attributes[n] for n in ("kernel_shape", "pads", "strides", "dilations")))
    if min(attributes["pads"]) < 0 or min(window.strides) < 1 or window.over(size) != out:
        return None
    regular = _regular_places(out, **attributes)
    if regular.shape[3] != taps[1] or np.abs(places - regular).max() > min(
        rounding * max(size), 0.25
    ):
        return None
    return {**attributes, "group": int(taps[0])}, out


def _read_window(places: Floats, scale: float, size: list[int]) -> dict[str, Any]:
    """From [row, column, tap, (y, x)]. It is only a guess, until the places are made from it."""
    first = places[0, 0].min(axis=0)
    lines = [np.unique(steps) for steps in np.rint((places[0, 0] - first) / scale).T]
    kernel = [len(line) for line in lines]
    dilations = [int(line[1]) if len(line) > 1 else 1 for line in lines]
    half = np.multiply(dilations, np.subtract(kernel, 1)) // 2
    before = np.rint(half - scale * half - first).astype(int).tolist()
    along = places[:, 0, 0, 0], places[0, :, 0, 1]
    return {
        "kernel_shape": kernel,
        "strides": [
            round(a[1] - a[0]) if len(a) > 1 else n for a, n in zip(along, size, strict=True)
        ],
        "dilations": dilations,
        "pads": [*before, *before],
        "offset_scale": scale,
        "remove_center": int(kernel[0] * kernel[1] > places.shape[2]),
    }


def _regular_places(out: list[int], kernel_shape: list[int], **window: Any) -> Floats:
    """[row, column, 1, tap, (y, x)]"""
    height, width = kernel_shape
    taps = np.indices(kernel_shape).T.reshape(-1, 2)
    if window["remove_center"]:
        taps = np.delete(taps, width // 2 * height + height // 2, axis=0)
    half = np.multiply(window["dilations"], np.subtract(kernel_shape, 1)) // 2
    centres = np.moveaxis(np.indices(out), 0, -1) * window["strides"] - window["pads"][:2] + half
    reach = window["offset_scale"] * (taps * window["dilations"] - half)
    return np.asarray(centres[:, :, None, None] + reach)


def settle_pads(maps: ir.Value, opset: int) -> None:
    """TorchScript computes a Pad's constant widths, and shape inference stops there."""
    pad = _pad_behind(behind(maps, "Reshape", "Transpose")[-1])
    for value in filter(None, pad.inputs[1:] if pad else ()):
        _settle(value, opset)


def _settle(value: ir.Value, opset: int) -> None:
    node = value.producer()
    is_computed = constant_of(value) is None and not value.is_graph_output()
    if node and is_computed and (array := computed_constant(value, opset)) is not None:
        value.replace_all_uses_with(new_constant(node, array))


def _pad_behind(x: ir.Value) -> ir.Node | None:
    pad = behind(x, "Reshape")[-1].producer()
    if pad is None or not is_standard(pad, "Pad") or input_at(pad, 3):
        return None
    return pad if pad.attributes.get_string("mode", "constant") == "constant" else None


def _unpadded(x: ir.Value, size: list[int]) -> tuple[ir.Value, list[int]] | None:
    """The map before zeros were put around it, and its margins."""
    if (pad := _pad_behind(x)) is None or (image := pad.inputs[0]) is None:
        return None
    pads, fill = np.array(ints_of(pad, 1, "pads", [])), ints_of(pad, 2, "value", [0])
    if len(pads) != 8 or fill != [0] or pads.min() < 0 or pads[[0, 3, 4, 7]].any():
        return None
    margins = pads[[1, 2, 5, 6]]
    fits = (stated_sizes(image) or [])[1:3] == (size - margins[:2] - margins[2:]).tolist()
    return (image, margins.tolist()) if fits else None
