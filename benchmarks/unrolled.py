"""Unrolled files, as they are and as `optimize` leaves them. Linux only."""

import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
import typer

import ortdeform
from ortdeform.bench.engines import OURS, Engine, expect_agreement, session_engine
from ortdeform.bench.report import milliseconds, print_markdown
from ortdeform.bench.timing import best_times, describe_machine, timing_options
from ortdeform.library import import_onnxruntime
from scaling import peak_resident_bytes


def make_engine(path: Path, threads: int, converts: bool = False) -> Engine:
    options = timing_options(threads)
    options.register_custom_ops_library(ortdeform.library_path())
    session = (ortdeform.session if converts else import_onnxruntime().InferenceSession)(
        path, options
    )
    (image,) = session.get_inputs()
    pixels = np.random.default_rng(0).random(image.shape, np.float32)
    return session_engine(session, {image.name: pixels})


def session_bytes(path: Path, threads: int, converts: bool = False) -> int:
    """What opening the file and running it twice add to the process, at its peak."""
    import_onnxruntime()
    before = peak_resident_bytes()
    engine = make_engine(path, threads, converts)
    for _ in range(2):
        engine()
    return peak_resident_bytes() - before


def measure(path: Path, threads: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        files = {"unrolled": path, OURS: Path(folder) / path.name}
        start = time.perf_counter()
        ortdeform.optimize_file(path, files[OURS])
        converting = time.perf_counter() - start
        engines = {name: make_engine(file, threads) for name, file in files.items()}
        expect_agreement(engines)
        times = best_times(engines)
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_processes:
            peaks = [fresh_processes.apply(session_bytes, (f, threads)) for f in files.values()]
            peaks.append(fresh_processes.apply(session_bytes, (path, threads, True)))
    megabytes = [f"{peak / 1e6:.0f}" for peak in peaks]
    return [path.name, *map(milliseconds, times.values()), *megabytes, f"{converting:.1f}"]


def main(files: list[Path], threads: int = 2) -> None:
    header = [
        "File",
        "ms before",
        "ms after",
        "MB before",
        "MB after",
        "MB through session",
        "Seconds to convert",
    ]
    print_markdown(describe_machine(threads), header, [measure(path, threads) for path in files])


if __name__ == "__main__":
    typer.run(main)
