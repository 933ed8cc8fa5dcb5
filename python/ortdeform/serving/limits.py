"""What bounds a server's memory and its delay."""

from dataclasses import dataclass

from ..detection.images import MAX_PIXELS


@dataclass(frozen=True)
class Limits:
    workers: int = 2
    """Images worked on at once. With two, one is decoded while the other is in the model."""
    queue: int = 32
    """Requests that may be arriving or waiting besides."""
    max_bytes: int = 64_000_000
    upload_seconds: float = 60
    """A stalled upload may not keep its place in the queue for ever."""
    pixels: int = MAX_PIXELS
    """Of all the images that are being worked on. A larger one runs alone."""

    @property
    def capacity(self) -> int:
        return self.workers + self.queue
