"""A whole detector: what `ortdeform export` costs, and its file beside the library's inference."""

import copy
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import typer

import ortdeform
from ortdeform.bench.report import milliseconds, print_markdown
from ortdeform.bench.timing import best_times, describe_machine, timing_options
from ortdeform.library import import_onnxruntime
from ortdeform_torch.detectors.libraries import open_detector


def main(
    source: str, photo: Path, checkpoint: Path | None = None, threads: int = 2, rounds: int = 3
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, start = f"{folder}/detector.onnx", time.perf_counter()
        command = [str(Path(sys.executable).with_name("ortdeform")), "export", source, path]
        subprocess.run(
            command + (["--checkpoint", str(checkpoint)] if checkpoint else []), check=True
        )
        gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
        print(f"The export took {time.perf_counter() - start:.0f} s and {gigabytes:.1f} GB")
        detector = ortdeform.Detector(path, threshold=0, threads=threads)
        stock = copy.copy(detector)
        stock.session = import_onnxruntime().InferenceSession(path, timing_options(threads))

    torch.set_num_threads(threads)
    library, picture = open_detector(source, checkpoint, None), detector.read(photo)
    # Each begins with a decoded picture, and pastes every mask.
    engines: dict[str, Callable[[], object]] = {
        "ortdeform": lambda: list(detector(picture).masks or ()),
        "stock ONNX Runtime": lambda: list(stock(picture).masks or ()),
        library.library: partial(library.infer, picture),
    }
    with torch.no_grad():
        times = best_times(engines, rounds)
    rows = ([name, milliseconds(t), f"{t / times['ortdeform']:.2f}"] for name, t in times.items())
    print_markdown(describe_machine(threads), ["", "Milliseconds", "Ratio"], rows)


if __name__ == "__main__":
    typer.run(main)
