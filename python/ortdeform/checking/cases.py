"""Tiny nodes that between them reach every kernel, with ragged sizes and outputs of order 1."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_TILES = 5

Inputs = Mapping[str, NDArray[Any] | None]


@dataclass(frozen=True)
class Case:
    op_type: str
    name: str
    inputs: Inputs
    attributes: Mapping[str, Any]
    constants: tuple[str, ...] = ()

    def in_float16(self) -> "Case":
        return replace(self._as(np.float16), name=f"{self.name}, float16")

    def exact(self) -> "Case":
        """The same values in float32, with nothing computed in integers."""
        kept = {n: a for n, a in self.attributes.items() if n not in ("int8", "int16", "trial")}
        return replace(self._as(np.float32), attributes=kept)

    def _as(self, dtype: type) -> "Case":
        reals = {n: x for n, x in self.inputs.items() if x is not None and x.dtype.kind == "f"}
        typed: Inputs = {name: array.astype(dtype) for name, array in reals.items()}
        return replace(self, inputs={**self.inputs, **typed})


def device_cases() -> list[Case]:
    """Those of the operators that every back end has."""
    cases = [*_convolutions(), *_poolings(), *_sample_sums()]
    return [*cases, *(case.in_float16() for case in cases)]


def cpu_cases() -> list[Case]:
    """Those that compute in integers."""
    conv = _convolution("", 64, 40)
    x, weights, _, bias, _ = conv.inputs.values()
    linear: Inputs = {"X": _normal(5, 70), "W": _normal(70, 33) / 8}
    plain = {"X": x, "W": weights, "B": bias}
    return [
        replace(conv, name="int8", attributes={**conv.attributes, "int8": 1}),
        Case("FusedDeformConv", "int16", conv.inputs, {"pads": [1] * 4, "int16": 1}, ("W",)),
        Case("FusedConv", "int16", plain, {"pads": [1] * 4, "int16": 1}, ("W",)),
        Case("Linear", "int16", linear, {"int16": 1}, ("W",)),
    ]


def _normal(*shape: int) -> NDArray[np.float32]:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _convolution(name: str, inputs: int, outputs: int, group: int = 1, **others: int) -> Case:
    tensors = {
        "X": _normal(1, group * inputs, 11, 13),
        "W": _normal(group * outputs, inputs, 3, 3) / (3 * inputs**0.5),
        "offset": 2 * _normal(1, 18, 11, 13),
        "B": _normal(group * outputs),
        "mask": _normal(1, 9, 11, 13) / 2,
    }
    return Case("DeformConv", name, tensors, {"pads": [1] * 4, "group": group, **others}, ("W",))


def _convolutions() -> Iterator[Case]:
    for trial in range(1, _MOST_TILES + 1):
        yield _convolution(f"tile {trial}", 20, 260, trial=trial)
    for width in (16, 8, 4, 2):
        yield _convolution(f"groups of {width}", width, width, group=64 // width)
    yield replace(_convolution("depthwise", 1, 1, group=9), constants=())


def _poolings() -> Iterator[Case]:
    """Many RoIs read a copy of the map, and few read it in place."""
    for name, count in (("one RoI", 1), ("many RoIs", 20)):
        corners = np.sort(6 + 3 * _normal(count, 2, 2), axis=1).reshape(count, 4)
        rois = np.hstack([np.arange(count, dtype=np.float32)[:, None] % 2, corners])
        inputs = {"X": _normal(2, 36, 11, 13), "rois": rois, "offset": _normal(count, 2, 2, 2)}
        yield Case("DeformRoIPool", name, inputs, {"pooled_height": 2, "pooled_width": 2})
        settings = {"output_dim": 9, "group_size": 2, "pooled_size": 2}
        yield Case("DeformPSRoIPool", name, inputs, settings)


def _sample_sums() -> Iterator[Case]:
    for channels in (5, 16):
        attention: Inputs = {
            "X": _normal(2, 26, 3, channels),
            "shapes": np.array([[4, 5], [2, 3]], np.int64),
            "locations": _normal(2, 7, 3, 5, 2),
            "weights": _normal(2, 7, 3, 5),
            "points": np.array([3, 2], np.int64),
            "origins": 0.5 + _normal(2, 7, 1, 1, 2) / 4,
            "scales": _normal(5, 2) / 4,
            "padding": _normal(2, 26) > 1,
        }
        yield Case("DeformAttention", f"{channels} channels", attention, {"softmax": 1})
        conv: Inputs = {
            "X": _normal(2, 5, 6, 2 * channels),
            "offset": _normal(2, 5, 6, 36),
            "mask": _normal(2, 5, 6, 18) / 3,
        }
        settings = {"kernel_shape": [3, 3], "pads": [1] * 4, "group": 2}
        yield Case("DeformConvV3", f"{channels} channels", conv, settings)
