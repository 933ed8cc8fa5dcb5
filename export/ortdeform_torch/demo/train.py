"""Train the demo detector: `python -m ortdeform_torch.demo.train OUT`."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

import torch
import typer
from rich.progress import track
from torch import Tensor
from torchvision.models.detection import FasterRCNN
from torchvision.transforms.functional import to_pil_image

from ortdeform.storage.drafts import draft_of

from ..conversion import OFFSET_LR_SHARE, parameter_groups
from .detector import WEIGHTS, Design, build_detector, trained_detector
from .evaluate import average_precision, unseen_scenes
from .scenes import SceneMaker

Weights = Mapping[str, Tensor]

# Digits keep their size in pixels, so small scenes teach as much and cost less.
_SCENE_SIDE = 192
_BATCH = 4
_DIGITS_TO_A_SCENE = 10
_FIRST_RATE, _CONTINUING_RATE = 3e-3, 1.5e-3
_WARM_UP = 0.1
_SAMPLE_SCENES = 3


class Batch(NamedTuple):
    images: Tensor  # As bytes, so that many can be kept.
    targets: list[dict[str, Tensor]]


def batches(seed: int) -> Iterator[Batch]:
    maker = SceneMaker("train", seed)
    while True:
        scenes = [maker.make(_SCENE_SIDE, _SCENE_SIDE, _DIGITS_TO_A_SCENE) for _ in range(_BATCH)]
        images = torch.stack([scene.image for scene in scenes]).mul(255).round().byte()
        yield Batch(images, [{"boxes": scene.boxes, "labels": scene.labels} for scene in scenes])


def train(
    design: Design,
    data: Iterable[Batch],
    steps: int,
    seed: int,
    start: Weights | None = None,
    offset_share: float = OFFSET_LR_SHARE,
) -> FasterRCNN:
    """From nothing, or at a lower rate from a plain detector's weights. `data` has `steps`."""
    torch.manual_seed(seed)
    detector = build_detector(design, _SCENE_SIDE)
    detector.load_state_dict({**detector.state_dict(), **(start or {})})
    detector.to(memory_format=torch.channels_last)
    rate = _CONTINUING_RATE if start else _FIRST_RATE
    groups = parameter_groups(detector, offset_share * rate, lr=rate)
    optimizer = torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _share(step / steps))
    for images, targets in data:
        losses = detector(list(images / 255), targets)
        optimizer.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(detector.parameters(), 5.0)
        optimizer.step()
        schedule.step()
    return detector


def _share(progress: float) -> float:
    """Of the learning rate: a straight rise, under half a cosine."""
    return min(0.04 + progress / _WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2


def main(
    out: Annotated[Path, typer.Argument(help="Folder for the weights and sample scenes.")],
    steps: Annotated[int, typer.Option(min=1, help="Plain, and again deformable.")] = 5000,
    seed: Annotated[int, typer.Option(help="For the weights and the scenes.")] = 0,
    test_scenes: Annotated[int, typer.Option(min=_SAMPLE_SCENES, help="To score on.")] = 300,
) -> None:
    """Train a plain detector, continue it with both modules, and score it on unseen scenes."""
    out.mkdir(parents=True, exist_ok=True)
    weights, design, data = out / WEIGHTS.name, Design(), batches(seed)

    def stage(name: str) -> Iterable[Batch]:
        return track(itertools.islice(data, steps), f"Training, {name}", steps)

    plain = train(design.plain(), stage("plain"), steps, seed).state_dict()
    trained = train(design, stage("deformable"), steps, seed, plain)
    with draft_of(weights) as draft:
        torch.save(trained.half().state_dict(), draft)  # Half the size.

    scenes = unseen_scenes(test_scenes)
    for number, scene in enumerate(scenes[:_SAMPLE_SCENES], start=1):
        with draft_of(out / f"scene-{number}.jpg") as draft:
            to_pil_image(scene.image).save(draft, "JPEG", quality=92)
    detector = trained_detector(weights)
    for name, value in average_precision(lambda image: detector([image])[0], scenes).items():
        print(f"{name}: {value:.3f}")


if __name__ == "__main__":
    typer.run(main)
