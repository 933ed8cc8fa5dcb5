"""What a model needs done to a picture."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Literal, Self, get_args

from .resizing import Resize, Rounding

_MAX_SIDE = 65536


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
    rounding: Rounding = "nearest"
    """How the new size comes to whole pixels. mmdetection's way is `half-up`."""
    resize: Resize = "pillow"
    """Whose bilinear resizing. Only OpenCV's has no antialiasing."""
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

        # As people write them, and as programs do that have one type of number.
        for name in ("size", "shorter_side", "longer_side", "pad_multiple"):
            object.__setattr__(self, name, _whole_if_it_is(getattr(self, name)))
        if isinstance(self.channel_order, str):
            object.__setattr__(self, "channel_order", self.channel_order.strip().upper())

        side = f"a whole number from 1 to {_MAX_SIDE}"
        for name in ("shorter_side", "longer_side"):
            expect(name, getattr(self, name) is None or _is_side(getattr(self, name)), side)
        expect("pad_multiple", _is_side(self.pad_multiple), side)
        if self.size is not None:
            is_pair = _are_numbers(self.size, 2) and all(map(_is_side, self.size))
            expect("size", is_pair, f"a height and a width, each {side}")
            expect("size", not (self.shorter_side or self.longer_side), "None beside a side")
        for name, choices in (("rounding", get_args(Rounding)), ("resize", get_args(Resize))):
            expect(name, getattr(self, name) in choices, f"one of {choices}")
        if self.scales_in_two_steps:
            expect("shorter_side", self.shorter_side is not None, f"one for {self.rounding}")
        expect("keep_ratio", isinstance(self.keep_ratio, bool), "true or false")
        expect("channel_order", self.channel_order in ("RGB", "BGR"), "'RGB' or 'BGR'")
        expect("pad_value", _are_numbers([self.pad_value], 1), "a number")
        expect("max_value", _are_numbers([self.max_value], 1) and self.max_value > 0, "1 or 255")
        expect("std", _are_numbers(self.std, 3) and min(self.std) > 0, "three positive numbers")
        expect("mean", _are_numbers(self.mean, 3), "three numbers")
        expect("mean", max(self.mean) <= self.max_value, f"at most max_value ({self.max_value})")

    @property
    def scales_in_two_steps(self) -> bool:
        return self.rounding in ("detectron2", "transformers")

    @classmethod
    def from_json(cls, fields: object) -> Self:
        names = [field.name for field in dataclasses.fields(cls)]
        if not isinstance(fields, Mapping):
            raise ValueError(f"Preprocessing is {fields!r:.200}, expected an object of {names}")
        if unknown := [name for name in fields if name not in names]:
            raise ValueError(f"Preprocessing has {unknown[0]!r:.80}, expected an object of {names}")
        return cls(**fields)


def _whole_if_it_is(value: object) -> object:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_whole_if_it_is, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_side(value: object) -> bool:
    return isinstance(value, int) and 1 <= value <= _MAX_SIDE


def _are_numbers(values: object, count: int) -> bool:
    return (
        isinstance(values, list | tuple)
        and len(values) == count
        and all(isinstance(value, int | float) and math.isfinite(value) for value in values)
    )
