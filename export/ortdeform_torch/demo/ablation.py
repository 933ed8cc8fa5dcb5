"""What the deformable modules buy: `python -m ortdeform_torch.demo.ablation OUT`."""

import functools
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Annotated, Any

import torch
import typer
from torch import Tensor

import ortdeform
from ortdeform.bench.report import milliseconds, print_markdown
from ortdeform.bench.timing import best_times, describe_machine, timing_options
from ortdeform.storage.drafts import draft_of

from ..exporting import export
from .detector import Design, trained_detector
from .evaluate import average_precision, unseen_scenes
from .scenes import Scene
from .train import train

DESIGNS = {
    "Faster R-CNN, plain": Design("faster-rcnn", False, False),
    "Faster R-CNN, deformable convolution": Design("faster-rcnn", True, False),
    "Faster R-CNN, deformable pooling": Design("faster-rcnn", False, True),
    "Faster R-CNN, both": Design("faster-rcnn", True, True),
    "R-FCN, plain": Design("r-fcn", False, False),
    "R-FCN, both": Design("r-fcn", True, True),
}


def main(
    out: Annotated[Path, typer.Argument(help="Folder for the runs. Finished ones are kept.")],
    steps: Annotated[int, typer.Option(min=1)] = 2500,
    seeds: Annotated[int, typer.Option(min=1)] = 2,
    test_scenes: Annotated[int, typer.Option(min=1)] = 300,
) -> None:
    """Train each design on the same scenes and schedule, and score it in ONNX Runtime."""
    out.mkdir(parents=True, exist_ok=True)
    runs = {
        name: [_trained(out, design, steps, seed) for seed in range(seeds)]
        for name, design in DESIGNS.items()
    }
    scenes, threads = unseen_scenes(test_scenes), torch.get_num_threads()
    sessions = {
        weights: _deployed(weights, design, scenes[0], threads)
        for name, design in DESIGNS.items()
        for weights in runs[name]
    }
    feed = {"images": scenes[0].image.numpy()}
    times = best_times({str(w): functools.partial(s.run, None, feed) for w, s in sessions.items()})

    rows = []
    for name, design in DESIGNS.items():
        detectors = [functools.partial(_detect, sessions[weights]) for weights in runs[name]]
        scores = [average_precision(detect, scenes) for detect in detectors]
        parameters = sum(p.numel() for p in trained_detector(runs[name][0], design).parameters())
        precisions = [_with_spread([s[metric] for s in scores]) for metric in ("AP50", "AP75")]
        latency = milliseconds(mean(times[str(weights)] for weights in runs[name]))
        rows.append([name, *precisions, f"{parameters:,}", latency])
    print_markdown(
        f"{steps} steps; mean, lowest and highest of {seeds} seeds; {describe_machine(threads)}",
        ["Detector", "AP50", "AP75", "Parameters", "Milliseconds"],
        rows,
    )


def _trained(out: Path, design: Design, steps: int, seed: int) -> Path:
    parts = "+conv" * design.deformable_convolution + "+pool" * design.deformable_pooling
    weights = out / f"{design.head}{parts}-{steps}-steps-seed-{seed}.pt"
    if not weights.exists():
        typer.echo(weights.stem, err=True)
        with draft_of(weights) as draft:
            torch.save(train(design, steps, seed).state_dict(), draft)
    return weights


def _deployed(weights: Path, design: Design, example: Scene, threads: int) -> Any:
    path = weights.with_suffix(".onnx")
    export(trained_detector(weights, design), ([example.image],), path, dynamo=False)
    return ortdeform.session(path, timing_options(threads))


def _detect(session: Any, image: Tensor) -> dict[str, Tensor]:
    names = ["boxes", "labels", "scores"]
    results = session.run(names, {"images": image.numpy()})
    return dict(zip(names, map(torch.from_numpy, results), strict=True))


def _with_spread(values: Sequence[float]) -> str:
    return f"{mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"


if __name__ == "__main__":
    typer.run(main)
