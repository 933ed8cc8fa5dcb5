"""The ablation's runs: a plain detector for each head, continued with and without each module."""

import functools
import itertools
from dataclasses import dataclass
from pathlib import Path

import torch
import typer
from torch import nn

from ortdeform.storage.drafts import draft_of

from ..conversion import OFFSET_LR_SHARE
from .detector import Design
from .train import Batch, batches, train


@dataclass(frozen=True)
class Variant:
    design: Design
    offset_share: float = OFFSET_LR_SHARE


VARIANTS = {
    "Faster R-CNN, plain": Variant(Design("faster-rcnn", False, False)),
    "Faster R-CNN, convolution": Variant(Design("faster-rcnn", True, False)),
    "Faster R-CNN, pooling": Variant(Design("faster-rcnn", False, True)),
    "Faster R-CNN, both": Variant(Design("faster-rcnn", True, True)),
    "Faster R-CNN, both, offsets at the full rate": Variant(Design("faster-rcnn", True, True), 1),
    "R-FCN, plain": Variant(Design("r-fcn", False, False)),
    "R-FCN, pooling": Variant(Design("r-fcn", False, True)),
}


@dataclass(frozen=True)
class Runs:
    """Each run's weights are kept in the folder, under a name that holds all its settings."""

    folder: Path
    first_steps: int
    more_steps: int

    def start_of(self, design: Design, seed: int) -> Path:
        return self.folder / f"{design.head}-seed-{seed}-steps-{self.first_steps}.pt"

    def weights_of(self, variant: Variant, seed: int) -> Path:
        design, start = variant.design, self.start_of(variant.design, seed)
        parts = "+conv" * design.deformable_convolution + "+pool" * design.deformable_pooling
        rate = f"-offsets-{variant.offset_share:g}" if parts else ""
        return start.with_name(f"{start.stem}+{self.more_steps}{parts}{rate}.pt")

    def finish(self, seed: int) -> None:
        """Train what this seed still lacks. All its variants see the same scenes in order."""
        torch.set_num_threads(1)

        @functools.lru_cache(1)  # Making them is a third of a run.
        def scenes(stage: int, steps: int) -> list[Batch]:
            return list(itertools.islice(batches(2 * seed + stage), steps))

        for design in dict.fromkeys(variant.design.plain() for variant in VARIANTS.values()):
            if not (path := self.start_of(design, seed)).exists():
                _save(train(design, scenes(0, self.first_steps), self.first_steps, seed), path)
        for variant in VARIANTS.values():
            if not (path := self.weights_of(variant, seed)).exists():
                start = torch.load(self.start_of(variant.design, seed), weights_only=True)
                data, share = scenes(1, self.more_steps), variant.offset_share
                _save(train(variant.design, data, self.more_steps, seed, start, share), path)


def _save(detector: nn.Module, path: Path) -> None:
    with draft_of(path) as draft:
        torch.save(detector.state_dict(), draft)
    typer.echo(f"Trained {path.stem}", err=True)
