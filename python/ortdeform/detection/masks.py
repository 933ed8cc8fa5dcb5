"""Instance masks, which stay the small maps that a model gave until one is asked for."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, get_args, overload

import numpy as np
from numpy.typing import NDArray

from . import run_lengths

Placement = Literal["box", "torchvision", "input"]

_PIXELS_AT_ONCE = 1 << 16


@dataclasses.dataclass(frozen=True)
class Pasting:
    """How a map of probabilities becomes a mask."""

    placement: Placement = "box"
    """It covers its box exactly, or as torchvision rounds that, or the model's whole input."""
    threshold: float = 0.5

    def __post_init__(self) -> None:
        if self.placement not in get_args(Placement) or not 0 < self.threshold <= 1:
            raise ValueError(
                f"{self!r:.200} is not valid: expected a placement of {get_args(Placement)}, "
                "and a threshold above 0 and at most 1"
            )


class Patch(NamedTuple):
    """The part of a mask around its instance. All else is False."""

    left: int
    top: int
    pixels: NDArray[np.bool_]


class Masks(Sequence[NDArray[np.bool_]]):
    """Indexing gives a mask of the picture's `[height, width]`, or a slice of them, still lazy."""

    def __init__(
        self,
        maps: Sequence[NDArray[Any]],
        frames: NDArray[np.float32],
        size: tuple[int, int],
        pasting: Pasting,
    ) -> None:
        """Each map covers a frame (x1, y1, x2, y2), in a picture of that width and height."""
        self._maps, self._frames, self._size, self._pasting = maps, frames, size, pasting

    def __len__(self) -> int:
        return len(self._maps)

    def __repr__(self) -> str:
        return f"<{len(self)} masks of {self._size[0]} x {self._size[1]}>"

    @overload
    def __getitem__(self, index: int) -> NDArray[np.bool_]: ...

    @overload
    def __getitem__(self, index: slice | NDArray[Any]) -> "Masks": ...

    def __getitem__(self, index: int | slice | NDArray[Any]) -> "NDArray[np.bool_] | Masks":
        chosen = np.arange(len(self))[index]
        if chosen.ndim:
            maps = [self._maps[row] for row in chosen]
            return Masks(maps, self._frames[chosen], self._size, self._pasting)
        left, top, pixels = self.patch(int(chosen))
        mask = np.zeros(self._size[::-1], bool)
        mask[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return mask

    def patches(self) -> Iterator[Patch]:
        return map(self.patch, range(len(self)))

    def patch(self, index: int) -> Patch:
        """Bilinear resizing is separable: first down the map's few columns, and then across."""
        frame, values = self._frames[index], self._maps[index].astype(np.float32)
        placement = self._pasting.placement
        if not np.isfinite(frame).all():
            return Patch(0, 0, np.zeros((0, 0), bool))
        left, xs = _places(frame[0::2], values.shape[1], self._size[0], placement)
        top, ys = _places(frame[1::2], values.shape[0], self._size[1], placement)

        bordered = np.pad(values, 1, "edge" if placement == "input" else "constant")
        columns = np.ascontiguousarray(_rows_at(bordered, ys + 1).T)
        pixels = np.empty((len(xs), len(ys)), bool)
        step = max(_PIXELS_AT_ONCE // max(len(ys), 1), 1)
        for start in range(0, len(xs), step):
            strip = slice(start, start + step)
            pixels[strip] = _rows_at(columns, xs[strip] + 1) >= self._pasting.threshold
        return Patch(left, top, pixels.T)

    def encode(self, index: int) -> dict[str, Any]:
        """In COCO's compressed run-length form."""
        width, height = self._size
        lengths = run_lengths.of_patch(*self.patch(index), self._size)
        return {"size": [height, width], "counts": run_lengths.compress(lengths)}


def _places(
    ends: NDArray[np.float32], cells: int, length: int, placement: Placement
) -> tuple[int, NDArray[np.float32]]:
    """Along one axis, the first pixel that the map reaches, and where in it each pixel lies."""
    start, end = ends
    if placement == "torchvision":  # It adds a cell on each side, and cuts to whole pixels.
        centre, reach = (end + start) / 2, (end - start) / 2 * np.float32((cells + 2) / cells)
        first, last = int(centre - reach), int(centre + reach)
        cell = max(last - first + 1, 1) / (cells + 2)
        start, last = first + cell, last + 1
    else:  # The libraries look no further than a pixel past the box.
        first, last, cell = int(np.floor(start)) - 1, int(np.ceil(end)) + 1, (end - start) / cells
    pixels = np.arange(min(max(first, 0), length), max(min(last, length), 0), dtype=np.float32)
    if cell == 0:  # They give a box of no width the middle of its map.
        return max(first, 0), np.full_like(pixels, cells / 2 - 0.5)
    return max(first, 0), (pixels + 0.5 - start) / cell - 0.5


def _rows_at(values: NDArray[np.float32], places: NDArray[np.float32]) -> NDArray[np.float32]:
    places = places.clip(0, len(values) - 1)
    above = np.minimum(places.astype(int), len(values) - 2)
    rows: NDArray[np.float32] = values[above]
    changes = values[above + 1] - rows
    changes *= (places - above).astype(np.float32)[:, None]
    rows += changes
    return rows
