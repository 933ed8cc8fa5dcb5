"""Resizing a picture to the very pixels that a library gives its model."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..library import needs_extra
from .torch_resize import resize_rows

Size = tuple[int, int]
"""A height and a width."""
Resize = Literal["pillow", "opencv", "opencv-float", "torchvision"]
Rounding = Literal["nearest", "half-up", "down", "detectron2", "transformers"]
Resizer = Callable[[Image.Image, Size, str], Iterator[NDArray[Any]]]
"""Gives the named bands of a picture at a size, one at a time."""

_TO_WHOLE: dict[str, Callable[[float], int]] = {
    "nearest": round,
    "half-up": lambda length: int(length + 0.5),
    "down": int,
}


def resizer(name: Resize) -> Resizer:
    if name == "pillow":
        return _with_pillow
    if name == "torchvision":
        return _as_torchvision
    with needs_extra("opencv"):
        import cv2
    return functools.partial(_with_opencv, cv2, np.uint8 if name == "opencv" else np.float32)


def _with_pillow(image: Image.Image, size: Size, bands: str) -> Iterator[NDArray[Any]]:
    if image.size != size[::-1]:
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    return (np.asarray(image.getchannel(band)) for band in bands)


def _with_opencv(
    cv2: Any, dtype: Any, image: Image.Image, size: Size, bands: str
) -> Iterator[NDArray[Any]]:
    return (cv2.resize(np.asarray(image.getchannel(band), dtype), size[::-1]) for band in bands)


def _as_torchvision(image: Image.Image, size: Size, bands: str) -> Iterator[NDArray[Any]]:
    for band in bands:
        columns = np.asarray(image.getchannel(band).transpose(Image.Transpose.TRANSPOSE))
        yield resize_rows(np.ascontiguousarray(resize_rows(columns, size[1]).T), size[0])


def scaled(size: Size, scale: float, rounding: Rounding) -> Size:
    height, width = (max(1, _TO_WHOLE[rounding](side * scale)) for side in size)
    return height, width


def with_sides(size: Size, shorter: int, longer: int | None, rounding: Rounding) -> Size:
    """These two libraries scale in two steps, and one pixel more would move every box."""
    rule = _detectron2_sides if rounding == "detectron2" else _transformers_sides
    short, long = (max(1, side) for side in rule(min(size), max(size), shorter, longer or np.inf))
    return (short, long) if size[0] < size[1] else (long, short)


def _detectron2_sides(short: int, long: int, shorter: int, longer: float) -> Size:
    stretched = shorter / short * long
    shrinking = min(longer / stretched, 1)
    return int(shorter * shrinking + 0.5), int(stretched * shrinking + 0.5)


def _transformers_sides(short: int, long: int, shorter: int, longer: float) -> Size:
    exact = longer * short / long if long / short * shorter > longer else shorter
    return (short, long) if round(exact) == short else (round(exact), int(exact * long / short))
