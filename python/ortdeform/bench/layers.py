"""Deformable convolutions from published networks, and random inputs for them."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..graph.helpers.reading import Window

STANDARD_LAYERS = Path(__file__).with_name("layers.csv")
# In pixels. Trained layers have 0.5 to 2.8, and zero offsets would flatter every kernel.
OFFSET_DEVIATION = 2.0

Array = NDArray[np.float32]


@dataclass(frozen=True)
class Layer:
    name: str
    batch: int
    in_channels: int
    out_channels: int
    height: int
    width: int
    kernel: int
    stride: int
    pad: int
    dilation: int
    group: int
    offset_group: int
    mask: int

    def window(self) -> dict[str, Any]:
        """The attributes that a plain convolution has too."""
        return {
            "strides": [self.stride] * 2,
            "pads": [self.pad] * 4,
            "dilations": [self.dilation] * 2,
            "group": self.group,
        }

    def attributes(self) -> dict[str, Any]:
        return {**self.window(), "offset_group": self.offset_group}

    def random_inputs(self, after_relu: bool = False) -> dict[str, Array | None]:
        """`DeformConv`'s inputs in order, scaled so that its output is of order 1."""
        random = np.random.default_rng(0)
        window = Window.of(
            [self.kernel] * 2, [self.pad] * 4, [self.stride] * 2, [self.dilation] * 2
        )
        out = window.over([self.height, self.width])
        taps = self.offset_group * self.kernel**2
        fan_in = (self.in_channels // self.group, self.kernel, self.kernel)

        def normal(deviation: float, *shape: int) -> Array:
            return random.standard_normal(shape, np.float32) * np.float32(deviation)

        x = normal(1, self.batch, self.in_channels, self.height, self.width)
        return {
            "X": x.clip(min=0) if after_relu else x,
            "W": normal(float(np.prod(fan_in)) ** -0.5, self.out_channels, *fan_in),
            "offset": normal(OFFSET_DEVIATION, self.batch, 2 * taps, *out),
            "B": None,  # OpenVINO's operator has none.
            "mask": random.random((self.batch, taps, *out), np.float32) if self.mask else None,
        }


def read_layers(path: Path = STANDARD_LAYERS) -> list[Layer]:
    sizes = [field for field in Layer.__annotations__ if field != "name"]
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [
            Layer(row["name"], *(int(row[size]) for size in sizes)) for row in csv.DictReader(file)
        ]
