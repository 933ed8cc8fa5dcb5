"""PyTorch's antialiased bilinear resizing of bytes, without PyTorch.

It is Pillow's but for 16-bit weights. That changes a pixel here and there by one grey level, which
is enough to move a trained DETR's scores by 0.01.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_BITS, _LARGEST_WEIGHT = 22, 2**15 - 1
_PIXELS_AT_ONCE = 1 << 16


def resize_rows(pixels: NDArray[np.uint8], count: int) -> NDArray[np.uint8]:
    if count == len(pixels):
        return pixels
    rows, weights, bits = _taps(len(pixels), count)
    resized = np.empty((count, pixels.shape[1]), np.uint8)
    step = max(_PIXELS_AT_ONCE // (pixels.shape[1] * rows.shape[1]), 1)
    for start in range(0, count, step):
        strip = slice(start, start + step)
        sums = np.einsum("nt,ntx->nx", weights[strip], pixels[rows[strip]].astype(np.int32))
        resized[strip] = np.minimum((sums + (1 << bits - 1)) >> bits, 255)
    return resized


def _taps(length: int, count: int) -> tuple[NDArray[Any], NDArray[np.int32], int]:
    """The rows that each new one reads, their weights, and the bits that those are shifted by."""
    scale = length / count
    reach, centres = max(scale, 1), scale * (np.arange(count)[:, None] + 0.5)
    rows = np.maximum((centres - reach + 0.5).astype(int), 0) + np.arange(int(np.ceil(2 * reach)))
    shares = np.maximum(1 - np.abs((rows - centres + 0.5) * (1 / reach)), 0) * (rows < length)
    shares /= shares.sum(axis=1, keepdims=True)
    largest = shares.max()
    bits = max(n for n in range(_MOST_BITS + 1) if int(largest * 2**n + 0.5) <= _LARGEST_WEIGHT)
    return np.minimum(rows, length - 1), (shares * 2**bits + 0.5).astype(np.int32), bits
