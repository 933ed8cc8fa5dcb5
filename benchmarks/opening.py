"""What int16 adds to the time and the memory of opening a model. Linux only."""

import ctypes
import gc
import multiprocessing
import time
from pathlib import Path

import typer

from ortdeform import session
from ortdeform.bench.feeds import make_feed
from ortdeform.bench.report import print_markdown
from ortdeform.bench.timing import describe_machine, timing_options
from ortdeform.operators import Precision
from scaling import resident_bytes


def open_and_run(path: Path, precision: Precision, threads: int) -> tuple[float, float, int]:
    """The seconds to open, what the first run takes beyond the second, and the bytes then held."""
    options, before = timing_options(threads), resident_bytes()
    options.enable_cpu_mem_arena = False  # What stays is then the session's own.
    moments = [time.perf_counter()]
    opened = session(path, options, precision=precision)
    moments.append(time.perf_counter())
    feed = make_feed(opened.get_inputs(), ())
    for _ in range(2):
        opened.run(None, feed)
        moments.append(time.perf_counter())
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    start, ready, first, second = moments
    return ready - start, (first - ready) - (second - first), resident_bytes() - before


def measure(path: Path, precision: Precision, threads: int, rounds: int) -> list[str]:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_processes:
        runs = [
            fresh_processes.apply(open_and_run, (path, precision, threads)) for _ in range(rounds)
        ]
    opening, packing, held = map(min, zip(*runs, strict=True))
    return [f"{opening:.2f} + {max(packing, 0):.2f} s", f"{held / 1e6:.0f} MB"]


def main(models: list[Path], threads: int = 2, rounds: int = 3) -> None:
    rows = (
        [
            path.stem,
            f"{path.stat().st_size / 1e6:.0f} MB",
            *measure(path, "float32", threads, rounds),
            *measure(path, "int16", threads, rounds),
        ]
        for path in models
    )
    print_markdown(
        describe_machine(threads), ["", "File", "float32", "Held", "int16", "Held"], rows
    )


if __name__ == "__main__":
    typer.run(main)
