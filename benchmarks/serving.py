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
from typing import Any

import numpy as np
import typer

from ortdeform import Detector
from ortdeform.bench.report import milliseconds, print_markdown
from ortdeform.bench.timing import describe_machine
from scaling import resident_bytes

_CLIENTS, _TURNS, _OVERLOAD = 4, 10, 4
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

    async def _watching(self, work: asyncio.Future[Any]) -> None:
        start = time.perf_counter()
        while not work.done():
            status, _, seconds = await self._exchange(_HEALTH)
            assert status == 200
            self.health.append(seconds)
            self.megabytes.append(resident_bytes(self.process) / 1e6)
            await asyncio.wait([work], timeout=_PROBE_SECONDS)
        self.seconds += time.perf_counter() - start
        work.result()
        while self._idle:
            self._idle.pop()[1].close()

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
    """The overload has `requests` requests. The other rows have a tenth of that, and take turns."""
    detector = Detector(model, threads=threads)
    jobs = [(image, detector.describe(image)) for image in map(Path.read_bytes, images)]
    turn, loop = max(requests // 10 // _TURNS, 1), []
    program = Path(sys.executable).with_name("ortdeform")
    command = [str(program), "serve", str(model), "--port", "0", "--threads", str(threads)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            port = int(server.stderr.readline().rpartition(":")[2])
            alone, busy, overload = (Load(port, server.pid, jobs) for _ in range(3))
            for _ in range(_TURNS):
                for image, _ in itertools.islice(itertools.cycle(jobs), turn):
                    start = time.perf_counter()
                    detector(image)
                    loop.append(time.perf_counter() - start)
                asyncio.run(alone.in_turns(turn, clients=1))
                asyncio.run(busy.in_turns(turn, _CLIENTS))
            asyncio.run(overload.at_rate(requests, _OVERLOAD * len(busy.answered) / busy.seconds))
        finally:
            server.terminate()

    latencies = map(milliseconds, np.percentile(loop, [50, 99]))
    rows = [
        ["Detector in a loop", f"{1 / np.mean(loop):.1f}", *latencies, "", "", ""],
        ["One client", *alone.row()],
        [f"{_CLIENTS} clients", *busy.row()],
        [f"{requests:,} requests at {_OVERLOAD} times that rate", *overload.row()],
    ]
    header = ["", "Answers a second", "p50 ms", "p99 ms", "503", "/health p99 ms", "Peak MB"]
    print_markdown(describe_machine(threads), header, rows)


if __name__ == "__main__":
    typer.run(main)
