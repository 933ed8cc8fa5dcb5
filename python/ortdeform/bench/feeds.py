"""The inputs that a model is timed on: random values, saved arrays or a picture."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..detection.detector import image_input
from ..detection.images import MAX_PIXELS, read_image
from ..detection.outputs import find_decoder

_DEFAULT_SIZE = 512
_NUMPY_TYPES = {"float": "float32", "double": "float64"}

Feed = Mapping[str, NDArray[Any]]


def picture_feed(model: Path, opened: Any, image: Path) -> Feed:
    """As `Detector` would prepare it."""
    entry = image_input(model, opened, None, MAX_PIXELS, find_decoder(opened.get_outputs()))
    return entry.prepare(read_image(image)).feed


def make_feed(entries: Iterable[Any], specs: Iterable[str]) -> Feed:
    """Each of `specs` is `NAME=1x3x608x800` for random values, or `NAME=FILE.npy`."""
    by_name = {entry.name: entry for entry in entries}
    given = {}
    for spec in specs:
        name, _, value = spec.partition("=")
        if name not in by_name or not value:
            raise ValueError(f"--input is {spec!r}, expected NAME=... for one of {list(by_name)}")
        given[name] = value
    return {name: _make_input(entry, given.get(name)) for name, entry in by_name.items()}


def _make_input(entry: Any, spec: str | None) -> NDArray[Any]:
    if spec is None:
        # A free first axis is a batch, except in a list such as RoIs.
        free = [1 if len(entry.shape) > 2 else _DEFAULT_SIZE, *[_DEFAULT_SIZE] * len(entry.shape)]
        shape = [size if isinstance(size, int) else free[i] for i, size in enumerate(entry.shape)]
    elif re.fullmatch(r"\d+(x\d+)*", spec):
        shape = [int(size) for size in spec.split("x")]
    elif spec.endswith(".npy"):
        return np.asarray(np.load(spec))
    else:
        raise ValueError(
            f"Input {entry.name!r} is {spec!r}, expected a shape such as 1x3x608x800 or a .npy file"
        )
    element = entry.type.removeprefix("tensor(").removesuffix(")")
    return np.random.default_rng(0).random(shape).astype(_NUMPY_TYPES.get(element, element))
