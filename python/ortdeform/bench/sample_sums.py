"""Deformable attention and DCNv3 at the sizes of published networks, and random inputs for them."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .layers import OFFSET_DEVIATION

_ATTENTION_DEVIATION = 4.0  # In pixels of each level. A fresh layer's points lie 1 to 4 away.


@dataclass(frozen=True)
class Attention:
    op_type: ClassVar = "DeformAttention"
    name: str
    levels: tuple[tuple[int, int], ...]
    queries: int | None = None  # Without a count each pixel is a query, as in an encoder.
    batch: int = 1
    heads: int = 8
    channels: int = 32
    points: int = 4

    def attributes(self) -> dict[str, Any]:
        return {}

    def random_inputs(self) -> dict[str, NDArray[Any]]:
        random, shapes = np.random.default_rng(0), np.array(self.levels, np.int64)
        pixels = np.concatenate([(pixel_places(*level) + 0.5) / level[::-1] for level in shapes])
        centres = random.random((self.queries, 2)) if self.queries else pixels
        sums = self.batch, len(centres), self.heads, len(shapes), self.points
        offsets = random.normal(0, _ATTENTION_DEVIATION, (*sums, 2)) / shapes[:, None, ::-1]
        return {
            "X": random.standard_normal(
                (self.batch, len(pixels), self.heads, self.channels), np.float32
            ),
            "shapes": shapes,
            "locations": (centres[:, None, None, None] + offsets).astype(np.float32),
            "weights": _shares(random, sums[:3], len(shapes) * self.points).reshape(sums),
        }


@dataclass(frozen=True)
class ConvV3:
    """With 3 x 3 taps, and a map that keeps its size."""

    op_type: ClassVar = "DeformConvV3"
    name: str
    height: int
    width: int
    groups: int
    batch: int = 1
    channels: int = 16

    def attributes(self) -> dict[str, Any]:
        return {"kernel_shape": [3, 3], "pads": [1] * 4, "group": self.groups}

    def random_inputs(self) -> dict[str, NDArray[Any]]:
        random, pixels = np.random.default_rng(0), (self.batch, self.height, self.width)
        offset = random.normal(0, OFFSET_DEVIATION, (*pixels, self.groups * 18))
        return {
            "X": random.standard_normal((*pixels, self.groups * self.channels), np.float32),
            "offset": offset.astype(np.float32),
            "mask": _shares(random, (*pixels, self.groups), 9).reshape(*pixels, -1),
        }


def pixel_places(height: int, width: int) -> NDArray[np.int64]:
    """(x, y), row by row."""
    return np.indices((height, width)).reshape(2, -1).T[:, ::-1]


def _shares(random: np.random.Generator, sums: tuple[int, ...], count: int) -> NDArray[np.float32]:
    return random.dirichlet(np.ones(count), sums).astype(np.float32)


def _pyramid(height: int, width: int, levels: int) -> tuple[tuple[int, int], ...]:
    strides = (8 << level for level in range(levels))
    return tuple((math.ceil(height / stride), math.ceil(width / stride)) for stride in strides)


ATTENTIONS = [
    Attention("Deformable DETR's encoder, 608 x 800", _pyramid(608, 800, 4)),
    Attention("Mask2Former's encoder, 512 x 512", _pyramid(512, 512, 3)[::-1]),
    Attention("DINO's decoder, 800 x 1333", _pyramid(800, 1333, 4), queries=900),
    Attention("RT-DETR's decoder, 640 x 640", _pyramid(640, 640, 3), queries=300),
]
_STAGES = [ConvV3(f"stage {n + 1}", 56 >> n, 56 >> n, groups=4 << n) for n in range(4)]
CONVOLUTIONS_V3 = [
    *(replace(stage, name=f"InternImage-T's {stage.name}, 224 x 224") for stage in _STAGES),
    ConvV3("InternImage-T's stage 1, 800 x 1344", 200, 336, groups=4),
    ConvV3("InternImage-T's stage 3, 800 x 1344", 50, 84, groups=16),
]
