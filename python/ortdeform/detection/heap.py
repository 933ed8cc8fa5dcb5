"""Returning a very large picture's memory to the system."""

import ctypes
import sys

# Up to a phone's photo, memory is worth keeping: mapping it again would double the time.
_LARGEST_TO_KEEP = 16_000_000
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def give_back(pixels: int) -> None:
    """After the picture is gone. glibc would keep its blocks, and a set of them for each thread."""
    if _trim and pixels > _LARGEST_TO_KEEP:
        _trim(0)
