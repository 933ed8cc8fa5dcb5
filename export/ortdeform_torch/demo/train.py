"""Train the demo detector: `python -m ortdeform_torch.demo.train OUT`."""

from pathlib import Path
from typing import Annotated

import torch
import typer
from rich.progress import Progress
from torchvision.models.detection import FasterRCNN
from torchvision.transforms.functional import to_pil_image

from ortdeform.storage.drafts import draft_of

from .detector import WEIGHTS, Design, build_detector, trained_detector
from .evaluate import average_precision, unseen_scenes
from .scenes import SceneMaker

# Digits keep their size in pixels, so small scenes teach as much and cost less.
_SCENE_SIDE = 128
_BATCH = 8
_LEARNING_RATE = 3e-3
_SAMPLE_SCENES = 3


def train(design: Design, steps: int, seed: int) -> FasterRCNN:
    """Designs trained with one seed see the same scenes in the same order."""
    torch.manual_seed(seed)
    maker = SceneMaker("train", seed)
    detector = build_detector(design, _SCENE_SIDE)
    optimizer = torch.optim.AdamW(detector.parameters(), _LEARNING_RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, steps, pct_start=0.1)
    with Progress() as progress:
        task = progress.add_task("Training", total=steps)
        for _ in range(steps):
            scenes = [maker.make(_SCENE_SIDE, _SCENE_SIDE, attempts=8) for _ in range(_BATCH)]
            targets = [{"boxes": scene.boxes, "labels": scene.labels} for scene in scenes]
            losses = detector([scene.image for scene in scenes], targets)
            loss = torch.stack(list(losses.values())).sum()
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(detector.parameters(), 5.0)
            optimizer.step()
            schedule.step()
            progress.update(task, advance=1, description=f"Training, loss {loss.item():.3f}")
    return detector


def main(
    out: Annotated[Path, typer.Argument(help="Folder for the weights and sample scenes.")],
    steps: Annotated[int, typer.Option(min=20)] = 6000,
    seed: int = 0,
    test_scenes: Annotated[int, typer.Option(min=_SAMPLE_SCENES)] = 300,
) -> None:
    """Train on generated scenes, save the weights, and score them on unseen scenes."""
    out.mkdir(parents=True, exist_ok=True)
    weights = out / WEIGHTS.name
    with draft_of(weights) as draft:
        torch.save(train(Design(), steps, seed).half().state_dict(), draft)  # Half the size.

    scenes = unseen_scenes(test_scenes)
    for number, scene in enumerate(scenes[:_SAMPLE_SCENES], start=1):
        with draft_of(out / f"scene-{number}.jpg") as draft:
            to_pil_image(scene.image).save(draft, "JPEG", quality=92)
    detector = trained_detector(weights)
    for name, value in average_precision(lambda image: detector([image])[0], scenes).items():
        print(f"{name}: {value:.3f}")


if __name__ == "__main__":
    typer.run(main)
