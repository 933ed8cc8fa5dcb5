"""What the deformable modules buy: `python -m ortdeform_torch.demo.ablation OUT`."""

import functools
import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean
from typing import Annotated, Any

import torch
import typer
from torch import Tensor, nn

import ortdeform
from ortdeform.bench.report import milliseconds, print_markdown
from ortdeform.bench.timing import best_times, describe_machine, timing_options

from ..exporting import export
from .detector import trained_detector
from .evaluate import SIZES, average_precision, unseen_scenes
from .runs import VARIANTS, Runs
from .scenes import Scene
from .spacing import PLACES, mean_spacings


def main(
    out: Annotated[Path, typer.Argument(help="Folder for the runs. Finished ones are kept.")],
    steps: Annotated[int, typer.Option(min=1, help="For each plain detector.")] = 1500,
    more_steps: Annotated[int, typer.Option(min=1, help="For each continuation.")] = 1000,
    seeds: Annotated[int, typer.Option(min=1, help="Each has a process of its own.")] = 3,
    test_scenes: Annotated[int, typer.Option(min=1, help="To score on.")] = 300,
) -> None:
    """Continue plain detectors with and without each module, and score them in ONNX Runtime."""
    out.mkdir(parents=True, exist_ok=True)
    runs = Runs(out, steps, more_steps)
    with ProcessPoolExecutor(seeds, multiprocessing.get_context("spawn")) as processes:
        list(processes.map(runs.finish, range(seeds)))

    scenes, threads = unseen_scenes(test_scenes), torch.get_num_threads()
    precisions: list[list[str]] = []
    spacings: list[list[str]] = []
    for name, variant in VARIANTS.items():
        paths = [runs.weights_of(variant, seed) for seed in range(seeds)]
        detectors = [trained_detector(path, variant.design) for path in paths]
        sessions = [
            _deployed(detector, path.with_suffix(".onnx"), scenes[0], threads)
            for detector, path in zip(detectors, paths, strict=True)
        ]
        precisions.append([name, *_precision_cells(sessions, scenes)])
        if variant.design.deformable_convolution:
            spacings += ([name, *cells] for cells in _spacing_cells(detectors, scenes))

    print_markdown(
        f"{steps} + {more_steps} steps; mean, lowest and highest of {seeds} seeds; "
        + describe_machine(threads),
        ["Detector", "AP", "AP50", "AP75", *(f"AP, {size}" for size in SIZES), "Milliseconds"],
        precisions,
    )
    print_markdown("Between neighbouring samples", ["Detector", "Layer", *PLACES], spacings)


def _deployed(detector: nn.Module, path: Path, example: Scene, threads: int) -> Any:
    export(detector, ([example.image],), path, dynamo=False)
    return ortdeform.session(path, timing_options(threads))


def _detect(session: Any, image: Tensor) -> dict[str, Tensor]:
    names = ["boxes", "labels", "scores"]
    results = session.run(names, {"images": image.numpy()})
    return dict(zip(names, map(torch.from_numpy, results), strict=True))


def _precision_cells(sessions: Sequence[Any], scenes: list[Scene]) -> Iterator[str]:
    detectors = [functools.partial(_detect, session) for session in sessions]
    scores = [average_precision(detect, scenes) for detect in detectors]
    for metric in scores[0]:
        values = [score[metric] for score in scores]
        spread = f" ({min(values):.3f} to {max(values):.3f})" * (metric in ("AP", "AP50"))
        yield f"{mean(values):.3f}{spread}"
    calls = {str(n): functools.partial(run, scenes[0].image) for n, run in enumerate(detectors)}
    yield milliseconds(mean(best_times(calls).values()))


def _spacing_cells(detectors: Sequence[nn.Module], scenes: list[Scene]) -> Iterator[list[str]]:
    by_seed = [mean_spacings(detector, scenes) for detector in detectors]
    for number, layer in enumerate(zip(*by_seed, strict=True), start=1):
        yield [str(number), *(f"{mean(seed[place] for seed in layer):.2f}" for place in PLACES)]


if __name__ == "__main__":
    typer.run(main)
