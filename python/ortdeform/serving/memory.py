"""Keeping the pictures that are being worked on within the machine's memory."""

import contextlib
import re
import sys
import threading
from collections import deque
from collections.abc import Iterator
from pathlib import Path

_BYTES_PER_PIXEL = 8  # The decoded picture, and its upright RGB.
_TOO_FEW_TO_MATTER = 1_000_000
_MEMINFO, _CONTAINER = Path("/proc/meminfo"), Path("/sys/fs/cgroup")
_CONTAINER_FILES = (  # The limit, what is in use, and the statistics: cgroup v2, and then v1.
    ("memory.max", "memory.current", "memory.stat"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat"),
)


class PixelBudget:
    """Pictures take their turns in order. One that is larger than the budget runs alone."""

    def __init__(self, pixels: int) -> None:
        self._total = self._free = pixels
        self._changed, self._waiting = threading.Condition(), deque[object]()

    @contextlib.contextmanager
    def holding(self, pixels: int) -> Iterator[None]:
        share, turn = min(pixels, self._total), object()
        with self._changed:
            self._waiting.append(turn)
            self._changed.wait_for(lambda: self._waiting[0] is turn and self._free >= share)
            self._waiting.popleft()
            self._free -= share
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._free += share
                self._changed.notify_all()


def expect_room_for(pixels: int) -> None:
    """Linux grants memory that it does not have, and then kills the process. So we look first."""
    if pixels > _TOO_FEW_TO_MATTER and _BYTES_PER_PIXEL * pixels > _free_bytes():
        raise MemoryError


def _free_bytes() -> int:
    free = [sys.maxsize]
    with contextlib.suppress(OSError, ValueError):
        free.append(1024 * _entry(_MEMINFO, "MemAvailable:"))
    for names in _CONTAINER_FILES:
        limit, used, statistics = (_CONTAINER / name for name in names)
        with contextlib.suppress(OSError, ValueError):  # There is no container, or it has no limit.
            cache = _entry(statistics, "inactive_file") + _entry(statistics, "active_file")
            free.append(int(limit.read_text()) - int(used.read_text()) + cache)
    return min(free)


def _entry(path: Path, name: str) -> int:
    match = re.search(rf"^{name}\s+(\d+)", path.read_text(), re.MULTILINE)
    return int(match[1] if match else "")
