"""COCO's form of a mask: the lengths of its runs, down each column in turn, starting with False."""

import numpy as np
from numpy.typing import NDArray

_BITS, _MOST_DIGITS = 5, 12
_GOES_ON, _FIRST_CHARACTER = 1 << _BITS, ord("0")


def of_patch(
    left: int, top: int, pixels: NDArray[np.bool_], size: tuple[int, int]
) -> NDArray[np.int64]:
    """For a mask of that width and height, which is False outside the patch."""
    width, height = size
    changes = np.flatnonzero(np.diff(pixels.T, prepend=False, append=False))
    columns, rows = np.divmod(changes, len(pixels) + 1)
    places, counts = np.unique((left + columns) * height + top + rows, return_counts=True)
    # A run that goes on in the next column has ended and begun at one place.
    ends = places[(counts == 1) & (places < width * height)]
    lengths: NDArray[np.int64] = np.diff(ends, prepend=0, append=width * height)
    return lengths


def compress(lengths: NDArray[np.int64]) -> str:
    """From the fourth on, each is a difference from the last of its kind, in signed base 32."""
    numbers = lengths.copy()
    numbers[3:] -= lengths[1:-2]
    shifted = numbers[:, None] >> _BITS * np.arange(_MOST_DIGITS)
    goes_on = ~np.isin(shifted >> _BITS - 1, (0, -1))
    is_written = np.pad(goes_on[:, :-1], [(0, 0), (1, 0)], constant_values=True)
    characters = _FIRST_CHARACTER + shifted % _GOES_ON + _GOES_ON * goes_on
    return bytes(characters[is_written].astype(np.uint8)).decode()
