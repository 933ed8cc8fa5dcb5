"""Turning a picture into a model's input."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .images import expect_size

_MAX_SIDE = 65536
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """What a model needs done to a picture. The defaults give RGB from 0 to 1, at its own size."""

    size: Sequence[int] | None = None
    """The input's height and width. The picture is fitted inside, and the rest is padded."""
    keep_ratio: bool = True
    """False stretches the picture to `size` instead."""
    shorter_side: int | None = None
    longer_side: int | None = None
    """Without `size`, the picture is made as large as these two allow."""
    pad_multiple: int = 1
    pad_value: float = 0.0
    """Padding goes below and to the right, after normalisation."""
    channel_order: Literal["RGB", "BGR"] = "RGB"
    max_value: float = 1.0
    """What white is before `mean` and `std` apply: usually 1 or 255."""
    mean: Sequence[float] = (0.0, 0.0, 0.0)
    std: Sequence[float] = (1.0, 1.0, 1.0)
    """Both are in `channel_order`."""

    def __post_init__(self) -> None:
        def expect(name: str, is_right: bool, expected: str) -> None:
            if not is_right:
                value = getattr(self, name)
                raise ValueError(f"Preprocessing: {name} is {value!r:.80}, expected {expected}")

        side = f"a whole number from 1 to {_MAX_SIDE}"
        for name in ("shorter_side", "longer_side"):
            expect(name, getattr(self, name) is None or _is_side(getattr(self, name)), side)
        expect("pad_multiple", _is_side(self.pad_multiple), side)
        if self.size is not None:
            is_pair = _are_numbers(self.size, 2) and all(map(_is_side, self.size))
            expect("size", is_pair, f"a height and a width, each {side}")
            expect("size", not (self.shorter_side or self.longer_side), "None beside a side")
        expect("keep_ratio", isinstance(self.keep_ratio, bool), "true or false")
        expect("channel_order", self.channel_order in ("RGB", "BGR"), "'RGB' or 'BGR'")
        expect("pad_value", _are_numbers([self.pad_value], 1), "a number")
        expect("max_value", _are_numbers([self.max_value], 1) and self.max_value > 0, "1 or 255")
        expect("std", _are_numbers(self.std, 3) and min(self.std) > 0, "three positive numbers")
        expect("mean", _are_numbers(self.mean, 3), "three numbers")
        expect("mean", max(self.mean) <= self.max_value, f"at most max_value ({self.max_value})")

    @classmethod
    def from_json(cls, fields: object) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        if not isinstance(fields, Mapping) or not fields.keys() <= set(names):
            raise ValueError(f"Preprocessing is {fields!r:.200}, expected an object of {names}")
        return cls(**fields)


class ImageInput:
    """A model's only input, and how a picture gets there."""

    def __init__(self, entries: Sequence[Any], steps: Preprocessing, max_pixels: int) -> None:
        if len(entries) != 1 or entries[0].type not in _TYPES:
            raise ValueError("expected one input, of float32, float16 or uint8")
        self.name, self._dtype, shape = entries[0].name, _TYPES[entries[0].type], entries[0].shape
        sizes = [size if isinstance(size, int) else None for size in shape]
        if sizes[:-3] not in ([], [1], [None]) or len(sizes) < 3:
            raise ValueError("expected an input of one image, with or without a batch axis")
        self._has_batch = len(sizes) == 4
        self._is_channels_last = sizes[-1] == 3 and sizes[-3] != 3
        if not self._is_channels_last and sizes[-3] not in (3, None):
            raise ValueError("expected an input of three channels")
        self._fixed = sizes[-3:-1] if self._is_channels_last else sizes[-2:]
        for fixed, given in zip(self._fixed, steps.size or self._fixed, strict=True):
            if fixed not in (None, given):
                raise ValueError(f"its input's size is not the preprocessing's, {steps.size}")
        if self._dtype == np.uint8:
            if any(steps.mean) or set(steps.std) != {1}:
                raise ValueError("its input is uint8, which cannot hold normalised values")
            steps = dataclasses.replace(steps, max_value=255)
        self._steps, self._max_pixels = steps, max_pixels

    def prepare(self, image: Image.Image) -> "Prepared":
        (height, width), padded = self._sizes(image.height, image.width)
        expect_size(padded[1], padded[0], self._max_pixels, "The resized image")
        resized = image
        if image.size != (width, height):
            resized = image.resize((width, height), Image.Resampling.BILINEAR)

        steps, planes = self._steps, np.empty((3, *padded), np.float32)
        planes[:, height:] = planes[:, :, width:] = steps.pad_value
        for band, plane, mean, std in zip(
            steps.channel_order, planes[:, :height, :width], steps.mean, steps.std, strict=True
        ):
            pixels = np.asarray(resized.getchannel(band))
            np.divide(pixels, 255 / steps.max_value, out=plane, dtype=np.float32)
            if (mean, std) != (0, 1):
                plane -= mean
                plane /= std
        tensor = np.moveaxis(planes, 0, -1) if self._is_channels_last else planes
        tensor = np.ascontiguousarray(tensor[None] if self._has_batch else tensor, self._dtype)
        return Prepared({self.name: tensor}, padded, (width / image.width, height / image.height))

    def _sizes(self, height: int, width: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """After resizing, and after padding."""
        steps, sides = self._steps, (height, width)
        frame = steps.size or self._fixed
        limits = zip(
            (*frame, steps.shorter_side, steps.longer_side), (*sides, *sorted(sides)), strict=True
        )
        scale = min((limit / side for limit, side in limits if limit), default=1)

        def along(axis: int) -> tuple[int, int]:
            fitted, full = max(1, round(sides[axis] * scale)), frame[axis]
            if full:
                return fitted if steps.keep_ratio else full, full
            return fitted, fitted + -fitted % steps.pad_multiple

        (height, padded_height), (width, padded_width) = along(0), along(1)
        return (height, width), (padded_height, padded_width)


@dataclasses.dataclass(frozen=True)
class Prepared:
    feed: Mapping[str, NDArray[Any]]
    size: tuple[int, int]
    """The input's height and width, with its padding."""
    scale: tuple[float, float]
    """Input pixels for each of the picture's, along x and y."""


def _is_side(value: object) -> bool:
    return isinstance(value, int) and 1 <= value <= _MAX_SIDE


def _are_numbers(values: object, count: int) -> bool:
    return (
        isinstance(values, list | tuple)
        and len(values) == count
        and all(isinstance(value, int | float) and math.isfinite(value) for value in values)
    )
