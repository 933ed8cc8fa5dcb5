"""Train the demo detector: `python -m ortdeform_torch.demo.train OUT`."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
import typer
from rich.progress import track
from torch import Tensor
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR
from torchvision.models.detection import FasterRCNN
from torchvision.transforms.functional import to_pil_image

from ortdeform.storage.drafts import draft_of

from ..conversion import OFFSET_LR_SHARE, parameter_groups
from .backgrounds import Kind
from .detector import WEIGHTS, Design, build_detector, trained_detector
from .evaluate import average_precision, unseen_scenes
from .muon import Muon
from .scenes import SceneMaker

Weights = Mapping[str, Tensor]
Recipe = tuple[int, Kind]  # The digits to try in a scene, and its background.

# Digits keep their size in pixels, so small scenes teach as much and cost less.
_SCENE_SIDE = 192
_COLLAGE: Recipe = (10, "collage")
# A detector that knows only full scenes takes an empty stretch for the inside of a large digit.
_MIXED: Sequence[Recipe] = (_COLLAGE, _COLLAGE, (10, "photograph"), (1, "flat"))
_FIRST_RATE, _CONTINUING_RATE, _LAST_RATE = 6e-3, 3e-3, 1e-3
_DECAY = 0.05
_WARM_UP = 0.1
_SAMPLE_SCENES = 3


class Batch(NamedTuple):
    images: Tensor  # As bytes, so that many can be kept.
    targets: list[dict[str, Tensor]]


def batches(seed: int, recipes: Sequence[Recipe] = 4 * (_COLLAGE,)) -> Iterator[Batch]:
    maker = SceneMaker("train", seed)
    while True:
        scenes = [maker.make(_SCENE_SIDE, _SCENE_SIDE, *recipe) for recipe in recipes]
        images = torch.stack([scene.image for scene in scenes]).mul(255).round().byte()
        yield Batch(images, [{"boxes": scene.boxes, "labels": scene.labels} for scene in scenes])


def train(
    design: Design,
    data: Iterable[Batch],
    steps: int,
    seed: int,
    start: Weights | None = None,
    offset_share: float = OFFSET_LR_SHARE,
    rate: float | None = None,
) -> FasterRCNN:
    """From nothing, or at a lower rate from a plain detector's weights. `data` has `steps`."""
    torch.manual_seed(seed)
    detector = build_detector(design, _SCENE_SIDE)
    detector.load_state_dict({**detector.state_dict(), **(start or {})})
    detector.to(memory_format=torch.channels_last)
    rate = rate or (_CONTINUING_RATE if start else _FIRST_RATE)
    optimizers = _optimizers(detector, rate, offset_share)
    schedules = [LambdaLR(each, lambda step: _share(step / steps)) for each in optimizers]
    for images, targets in data:
        losses = detector(list(images / 255), targets)
        detector.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(detector.parameters(), 5.0)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
    return detector


def _optimizers(detector: FasterRCNN, rate: float, offset_share: float) -> list[Optimizer]:
    """Muon suits the inner layers' matrices, and AdamW takes the rest."""
    named = detector.named_parameters()
    inner = {p for name, p in named if p.dim() > 1 and not re.search("pred|logits", name)}

    def groups(are_inner: bool) -> list[dict[str, Any]]:
        return [
            {**group, "params": [p for p in group["params"] if (p in inner) == are_inner]}
            for group in parameter_groups(detector, offset_share * rate, lr=rate)
        ]

    return [Muon(groups(True), _DECAY), AdamW(groups(False), weight_decay=_DECAY, fused=True)]


def _share(progress: float) -> float:
    """Of the learning rate: a straight rise, under half a cosine."""
    return min(0.04 + progress / _WARM_UP, 1) * (1 + math.cos(math.pi * progress)) / 2


def main(
    out: Annotated[Path, typer.Argument(help="Folder for the weights and sample scenes.")],
    steps: Annotated[int, typer.Option(min=1, help="For the plain detector.")] = 12000,
    more_steps: Annotated[int, typer.Option(min=1, help="With both modules.")] = 6000,
    last_steps: Annotated[int, typer.Option(min=1, help="On each kind of background.")] = 2000,
    seed: Annotated[int, typer.Option(help="For the weights and the scenes.")] = 0,
    test_scenes: Annotated[int, typer.Option(min=_SAMPLE_SCENES, help="To score on.")] = 300,
) -> None:
    """Train a plain detector, continue it with both modules, and score it on unseen scenes."""
    out.mkdir(parents=True, exist_ok=True)
    weights, data = out / WEIGHTS.name, batches(seed)

    def shown(source: Iterator[Batch], count: int, name: str) -> Iterable[Batch]:
        return track(itertools.islice(source, count), f"Training, {name}", count)

    plain = train(Design().plain(), shown(data, steps, "plain"), steps, seed).state_dict()
    both = train(Design(), shown(data, more_steps, "deformable"), more_steps, seed, plain)
    mixed = shown(batches(seed + 1, _MIXED), last_steps, "on each background")
    trained = train(Design(), mixed, last_steps, seed, both.state_dict(), rate=_LAST_RATE)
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
