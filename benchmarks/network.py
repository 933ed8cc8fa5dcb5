"""Whole networks in each precision, beside the peers. `make bench-networks` runs ours."""

import tempfile
from pathlib import Path
from statistics import geometric_mean

import skimage.data
import typer
from PIL import Image

from ortdeform.bench.engines import OPENVINO, OURS, STOCK
from ortdeform.bench.errors import BoxError
from ortdeform.bench.model import ModelTimes, time_model
from ortdeform.bench.report import milliseconds, print_markdown
from ortdeform.bench.timing import describe_machine
from ortdeform.runtime.providers import CPU

PRECISIONS = {"float32": OURS, "int16": f"{OURS}, int16", "With int8": f"{OURS}, int8 and int16"}
# int8 is only shown: random weights magnify its error.
MOST_ERROR, FEWEST_KEPT = 5e-3, 0.9


def expect_agreement(name: str, times: ModelTimes) -> None:
    for engine in (OURS, PRECISIONS["int16"], OPENVINO):
        if (result := times.engines.get(engine)) is None:
            continue
        if isinstance(error := result.error, BoxError):
            agrees = error.kept >= FEWEST_KEPT * error.boxes > 0
        else:
            agrees = error.relative is not None and error.relative < MOST_ERROR
        if not agrees:
            raise ValueError(f"{name} on {engine} differs from {STOCK}: {error}")


def print_tables(results: dict[str, ModelTimes]) -> None:
    speeds, errors = [], []
    for name, times in results.items():
        peers = [times.engines.get(peer) for peer in (STOCK, OPENVINO)]
        speeds.append([name, *(milliseconds(p.seconds) if p else "cannot run" for p in peers)])
        errors.append([name])
        for engine in PRECISIONS.values():
            own, ratio = times.engines.get(engine), times.speedup(engine)
            speeds[-1].append(f"{milliseconds(own.seconds)} ({ratio:.2f}x)" if own else "")
            errors[-1].append(str(own.error) if own else "")
    columns = ([t.speedup(engine) for t in results.values()] for engine in PRECISIONS.values())
    means = [f"{geometric_mean(filter(None, c)):.2f}x" if all(c) else "" for c in columns]
    speeds.append(["Geometric mean", "", "", *means])
    print_markdown("Speed", ["Milliseconds", STOCK, OPENVINO, *PRECISIONS], speeds)
    print_markdown("Error", ["", *PRECISIONS], errors)


def main(models: list[Path], threads: int = 2, rounds: int = 5) -> None:
    print(describe_machine(threads))
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(skimage.data.coffee()).save(photo := Path(folder) / "photo.png")
        for path in models:
            results[path.stem] = time_model(path, photo, [CPU], threads, rounds)
            expect_agreement(path.stem, results[path.stem])
    print_tables(results)


if __name__ == "__main__":
    typer.run(main)
