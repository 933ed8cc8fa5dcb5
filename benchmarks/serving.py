"""A server of its own on loopback under load, beside `Detector` in a loop. Linux only."""

import asyncio
import itertools
import json
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import typer

from ortdeform import Detector
from ortdeform.bench.report import milliseconds, print_markdown
from ortdeform.bench.timing import describe_machine
from ortdeform.serving.limits import Limits
from scaling import resident_bytes

_OVERLOAD = 4
_PROBE_SECONDS = 0.05
_HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass
class Load:
    """A bare client, because a full one would take its share of the cores from the server."""

    port: int
    process: int
    jobs: Sequence[tuple[bytes, object]]
    """Each image with its right answer."""
    answered: list[float] = field(default_factory=list)
    refused: int = 0
    health: list[float] = field(default_factory=list)
    megabytes: list[float] = field(default_factory=list)
    seconds: float = 0
    _idle: list[Connection] = field(default_factory=list)

    async def in_turns(self, requests: int, clients: int) -> None:
        """Each client sends its next request when it has its answer."""
        numbers = iter(range(requests))

        async def client() -> None:
            for number in numbers:
                await self._detect(number)

        await self._watching(asyncio.gather(*(client() for _ in range(clients))))

    async def at_rate(self, requests: int, per_second: float) -> None:
        """Requests come whether or not the earlier ones were answered."""

        async def arrivals() -> None:
            start = time.perf_counter()
            async with asyncio.TaskGroup() as tasks:
                for number in range(requests):
                    await asyncio.sleep(start + number / per_second - time.perf_counter())
                    tasks.create_task(self._detect(number))

        await self._watching(asyncio.ensure_future(arrivals()))

    async def _watching(self, work: asyncio.Future[object] | asyncio.Future[list[None]]) -> None:
        start = time.perf_counter()
        while (await asyncio.wait([work], timeout=_PROBE_SECONDS))[1]:
            status, _, seconds = await self._exchange(_HEALTH)
            assert status == 200
            self.health.append(seconds)
            self.megabytes.append(resident_bytes(self.process) / 1e6)
        self.seconds = time.perf_counter() - start
        work.result()
        for _, writer in self._idle:
            writer.close()

    async def _detect(self, number: int) -> None:
        image, expected = self.jobs[number % len(self.jobs)]
        head = b"POST /detect HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(image)
        status, body, seconds = await self._exchange(head + image)
        if status == 503:
            self.refused += 1
        else:
            assert (status, json.loads(body)) == (200, expected)
            self.answered.append(seconds)

    async def _exchange(self, request: bytes) -> tuple[int, bytes, float]:
        start = time.perf_counter()
        self._idle = [connection for connection in self._idle if not connection[0].at_eof()]
        reader, writer = (
            self._idle.pop()
            if self._idle
            else await asyncio.open_connection("127.0.0.1", self.port)
        )
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        self._idle.append((reader, writer))
        return int(head.split()[1]), body, time.perf_counter() - start

    def row(self) -> list[str]:
        halves = np.array_split(self.megabytes, 2)
        return [
            f"{len(self.answered) / self.seconds:.1f}",
            *map(milliseconds, np.percentile(self.answered, [50, 99])),
            str(self.refused),
            milliseconds(float(np.percentile(self.health, 99))),
            " then ".join(f"{half.max():.0f}" for half in halves),
        ]


def main(model: Path, images: list[Path], requests: int = 10_000, threads: int = 2) -> None:
    """The overload has `requests` requests, and the other rows a tenth of that."""
    detector = Detector(model, threads=threads)
    jobs = [(image, detector.describe(image)) for image in map(Path.read_bytes, images)]
    times = []
    for image, _ in itertools.islice(itertools.cycle(jobs), requests // 10):
        start = time.perf_counter()
        detector(image)
        times.append(time.perf_counter() - start)
    latencies = map(milliseconds, np.percentile(times, [50, 99]))
    rows = [["Detector in a loop", f"{1 / np.mean(times):.1f}", *latencies, "", "", ""]]

    program = Path(sys.executable).with_name("ortdeform")
    command = [str(program), "serve", str(model), "--port", "0", "--threads", str(threads)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            port = int(server.stderr.readline().rpartition(":")[2])
            for clients in (1, 2 * Limits.workers):
                asyncio.run(
                    (load := Load(port, server.pid, jobs)).in_turns(requests // 10, clients)
                )
                rows.append([f"{clients} at a time", *load.row()])
            rate = _OVERLOAD * len(load.answered) / load.seconds
            asyncio.run((load := Load(port, server.pid, jobs)).at_rate(requests, rate))
            rows.append([f"{requests:,} at {_OVERLOAD} times that rate", *load.row()])
        finally:
            server.terminate()
    header = [
        "Requests",
        "Answers a second",
        "p50 ms",
        "p99 ms",
        "503",
        "/health p99 ms",
        "Peak MB",
    ]
    print_markdown(describe_machine(threads), header, rows)


if __name__ == "__main__":
    typer.run(main)
