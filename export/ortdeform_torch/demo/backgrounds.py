"""Backgrounds: scikit-image's photographs, recoloured and cut up into shapes that are no digits."""

import functools
from typing import Literal

import numpy as np
import skimage.data
from PIL import Image, ImageDraw

Split = Literal["train", "test"]
Kind = Literal["collage", "photograph", "flat"]

# One name for each file: `cat`, for one, is `chelsea` again.
PHOTOGRAPHS: dict[Split, tuple[str, ...]] = {
    "train": (
        "brick",
        "camera",
        "chelsea",
        "clock",
        "coins",
        "grass",
        "gravel",
        "hubble_deep_field",
        "immunohistochemistry",
        "retina",
    ),
    "test": ("astronaut", "coffee", "rocket"),
}

_PIXELS_TO_A_SHAPE = 2000  # In the most cluttered.


@functools.cache
def photographs_of(split: Split) -> list[Image.Image]:
    return [Image.fromarray(getattr(skimage.data, n)()).convert("RGB") for n in PHOTOGRAPHS[split]]


class Backgrounds:
    def __init__(self, split: Split, random: np.random.Generator) -> None:
        self._photographs, self._random = photographs_of(split), random

    def photograph(self, size: tuple[int, int]) -> Image.Image:
        """A part of one, as it is."""
        source = self._photographs[self._random.integers(len(self._photographs))]
        zoom = min(*np.divide(source.size, size), 3) * self._random.uniform(0.4, 1)
        extent = zoom * np.array(size)
        corner = self._random.uniform(0, source.size - extent)
        return source.resize(size, Image.Resampling.BILINEAR, (*corner, *corner + extent))

    def flat(self, size: tuple[int, int]) -> Image.Image:
        """A quarter of the channels are 0, and a quarter 255."""
        return Image.new("RGB", size, tuple(self._random.integers(-128, 384, 3).clip(0, 255)))

    def collage(self, size: tuple[int, int]) -> Image.Image:
        canvas, other = self._texture(size), self._texture(size)
        for _ in range(self._random.integers(1 + size[0] * size[1] // _PIXELS_TO_A_SHAPE)):
            shape = self._shape()
            corner = self._random.integers(np.negative(shape.size) // 2, size)
            left, top = corner.tolist()
            box = left, top, left + shape.width, top + shape.height
            colour = tuple(self._random.integers(256, size=3).tolist())
            canvas.paste(colour if self._random.random() < 0.5 else other.crop(box), box, shape)
        return canvas

    def _texture(self, size: tuple[int, int]) -> Image.Image:
        """Most training photographs are grey, and the detector must not rely on that."""
        turned = self.photograph(size).rotate(180 * int(self._random.integers(2)))
        gains = self._random.uniform(0.2, 1.8, 3) * self._random.choice([1, 1, -1])
        mixing = gains[:, None] * self._random.dirichlet([0.5] * 3, 3)
        shifts = self._random.uniform(60, 196, 3) - gains * np.asarray(turned)[::8, ::8].mean()
        return turned.convert("RGB", tuple(np.column_stack([mixing, shifts]).flatten().tolist()))

    def _shape(self) -> Image.Image:
        """The opacity of a blob, a polygon, or a bundle of long lines."""
        side = int(np.exp(self._random.uniform(np.log(10), np.log(160))))
        kind, shape = self._random.integers(3), Image.new("L", (2 * side, 2 * side))
        draw = ImageDraw.Draw(shape)
        if kind == 0:
            inset = self._random.uniform(0, 0.7 * side)
            draw.ellipse((inset, 0, 2 * side - inset, 2 * side), 255)
        elif kind == 1:
            corners = self._random.uniform(0, 2 * side, 2 * self._random.integers(3, 7))
            draw.polygon(corners.tolist(), 255)
        else:
            # A single short stroke would be a 1.
            gap = self._random.integers(3, side)
            for x in range(0, 2 * side, gap):
                draw.line((x, 0, x, 2 * side), 255, int(self._random.integers(1, gap // 2 + 1)))
        return shape.rotate(self._random.uniform(0, 180)).reduce(2)  # Which smooths its edges.
