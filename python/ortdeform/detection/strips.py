"""Converting a picture a strip at a time, so that its steps need no copies of the whole."""

from collections.abc import Callable, Iterator
from typing import Any

from numpy.typing import NDArray
from PIL import Image

Box = tuple[int, int, int, int]

_PIXELS = 1 << 20


def strips_of(size: tuple[int, int]) -> Iterator[Box]:
    width, height = size
    rows = max(_PIXELS // width, 1)
    return ((0, top, width, min(top + rows, height)) for top in range(0, height, rows))


def by_strips(
    mode: str, size: tuple[int, int], convert: Callable[[Box], Image.Image | NDArray[Any]]
) -> Image.Image:
    result = Image.new(mode, size, None)
    for box in strips_of(size):
        strip = convert(box)
        result.paste(strip if isinstance(strip, Image.Image) else Image.fromarray(strip), box)
    return result
