"""Poolings as detectors use them, and random inputs for them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .layers import Array


@dataclass(frozen=True)
class Pooling:
    name: str
    op_type: str
    channels: int  # Of the output.
    height: int
    width: int
    spatial_scale: float
    rois: int
    box_sides: tuple[float, float]  # The least and the most, in image pixels.
    samples: int  # Along one axis of a bin. With 0, DeformRoIPool adapts to the box.
    offset_classes: int = 1
    bins: int = 7

    def attributes(self) -> dict[str, Any]:
        if self.op_type == "DeformRoIPool":
            names, sampling = ("pooled_height", "pooled_width"), {"sampling_ratio": self.samples}
        else:
            names = ("group_size", "pooled_size")
            sampling = {"output_dim": self.channels, "sample_per_part": self.samples}
        return {**dict.fromkeys(names, self.bins), **sampling, "spatial_scale": self.spatial_scale}

    def random_inputs(self) -> dict[str, Array | None]:
        random = np.random.default_rng(0)
        image = np.array([self.width, self.height]) / self.spatial_scale
        least, most = np.log(self.box_sides)
        sizes = np.minimum(np.exp(random.uniform(least, most, (self.rois, 2))), image)
        starts = random.random((self.rois, 2)) * (image - sizes)
        maps = self.channels * (1 if self.op_type == "DeformRoIPool" else self.bins**2)
        offset_shape = (self.rois, 2 * self.offset_classes, self.bins, self.bins)
        return {
            "X": random.standard_normal((1, maps, self.height, self.width), np.float32),
            "rois": np.hstack([np.zeros((self.rois, 1)), starts, starts + sizes]).astype(
                np.float32
            ),
            "offset": random.standard_normal(offset_shape, np.float32),
        }


_FPN = Pooling("1,000 RoIs", "DeformRoIPool", 256, 100, 168, 1 / 8, 1000, (32, 400), samples=2)
_RFCN = Pooling("PS, 300 RoIs", "DeformPSRoIPool", 81, 38, 63, 1 / 16, 300, (32, 400), samples=4)
POOLINGS = [
    _FPN,
    replace(_FPN, name="1,000 RoIs, adaptive sampling", samples=0),
    replace(
        _FPN, name="100 large RoIs, adaptive sampling", rois=100, box_sides=(400, 1300), samples=0
    ),
    replace(_FPN, name="10 RoIs", rois=10),
    _RFCN,
    replace(_RFCN, name="PS, 300 RoIs, offsets for each class", offset_classes=81),
    replace(_RFCN, name="PS, 10 RoIs", rois=10),
]
