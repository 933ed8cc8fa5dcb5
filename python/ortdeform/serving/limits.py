"""What bounds a server's memory and its delay."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    workers: int = 2
    """Images worked on at once. With two, one is decoded while the other is in the model."""
    queue: int = 32
    """Requests that may be arriving or waiting besides."""
    max_bytes: int = 64_000_000
    upload_seconds: float = 60
    """A stalled upload may not keep its place in the queue for ever."""

    @property
    def capacity(self) -> int:
        return self.workers + self.queue
