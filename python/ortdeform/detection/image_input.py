"""Turning a picture into a model's input."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..storage.models import ModelSource, NotEditableError, load_model
from .images import expect_size
from .own_resizing import OwnResizing
from .preprocessing import Preprocessing
from .resizing import Size, resizer, scaled, with_sides

LARGE_PIXELS = 4_000_000
_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}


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
        if steps.scales_in_two_steps and any(self._fixed):
            raise ValueError(
                f"its input's size is fixed, which {steps.rounding}'s rounding cannot fit"
            )
        if self._dtype == np.uint8:
            if any(steps.mean) or set(steps.std) != {1}:
                raise ValueError("its input is uint8, which cannot hold normalised values")
            steps = dataclasses.replace(steps, max_value=255)
        self._steps, self._max_pixels = steps, max_pixels
        self._resize = resizer(steps.resize)
        self._own_resizing: OwnResizing | None = None

    def heed_own_resizing(self, model: ModelSource) -> None:
        """Where the model would get a picture at its own size, find out if it needs that."""
        steps = self._steps
        is_sized = any((*self._fixed, steps.size, steps.shorter_side, steps.longer_side))
        if not (
            is_sized or steps.pad_multiple > 1 or self._is_channels_last or self._dtype == np.uint8
        ):
            with contextlib.suppress(NotEditableError):
                self._own_resizing = OwnResizing.find(load_model(model))

    def prepare(self, image: Image.Image) -> "Prepared":
        (height, width), padded = self._sizes(image.height, image.width)
        expect_size(padded[1], padded[0], self._max_pixels, "The resized image")
        steps, stand_in = self._steps, None
        if self._own_resizing and width * height > LARGE_PIXELS:
            stand_in = self._own_resizing.stand_in(image, self._dtype)
        if stand_in is None:
            bands = self._resize(image, (height, width), steps.channel_order)
        else:
            bands = (stand_in["RGB".index(band)] for band in steps.channel_order)
            height, width = padded = stand_in.shape[1], stand_in.shape[2]

        planes = np.empty((3, *padded), np.float32)
        planes[:, height:] = planes[:, :, width:] = steps.pad_value
        for pixels, plane, mean, std in zip(
            bands, planes[:, :height, :width], steps.mean, steps.std, strict=True
        ):
            np.divide(pixels, 255 / steps.max_value, out=plane, dtype=np.float32)
            if (mean, std) != (0, 1):
                plane -= mean
                plane /= std
        tensor = np.moveaxis(planes, 0, -1) if self._is_channels_last else planes
        tensor = np.ascontiguousarray(tensor[None] if self._has_batch else tensor, self._dtype)
        scale = width / image.width, height / image.height
        return Prepared({self.name: tensor}, padded, scale, image.size)

    def _sizes(self, height: int, width: int) -> tuple[Size, Size]:
        """After resizing, and after padding."""
        steps, sides = self._steps, (height, width)
        frame = steps.size or self._fixed
        limits = zip(
            (*frame, steps.shorter_side, steps.longer_side), (*sides, *sorted(sides)), strict=True
        )
        if steps.scales_in_two_steps and steps.shorter_side:
            resized = with_sides(sides, steps.shorter_side, steps.longer_side, steps.rounding)
        else:
            scale = min((limit / side for limit, side in limits if limit), default=1)
            resized = scaled(sides, scale, steps.rounding)

        def along(axis: int) -> tuple[int, int]:
            fitted, full = resized[axis], frame[axis]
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
    picture_size: tuple[int, int]
    """Its width and height."""
