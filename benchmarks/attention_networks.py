"""Export the benchmark's networks with deformable attention. Weights are random.

PyTorch alone exports them, so that the peers get the `GridSample` graph that their users have.
"""

from pathlib import Path
from typing import Any

import torch
import transformers
import typer
from torch import Tensor, nn

from network_models import IMAGE_SHAPE


def resnet50(*stages: int) -> Any:
    return transformers.ResNetConfig(out_indices=list(stages))


def deformable_detr() -> nn.Module:
    config = transformers.DeformableDetrConfig(backbone_config=resnet50(2, 3, 4), num_labels=91)
    return Outputs(transformers.DeformableDetrForObjectDetection(config), "logits", "pred_boxes")


def mask2former() -> nn.Module:
    config = transformers.Mask2FormerConfig(backbone_config=resnet50(1, 2, 3, 4), num_labels=80)
    model = transformers.Mask2FormerForUniversalSegmentation(config)
    return Outputs(model, "class_queries_logits", "masks_queries_logits")


class Outputs(nn.Module):
    def __init__(self, model: nn.Module, *names: str) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, image: Tensor) -> list[Tensor]:
        outputs = self.model(image)
        return [outputs[name] for name in self.names]


def as_if_trained(model: nn.Module) -> nn.Module:
    """A fresh layer's points do not depend on its input, and fresh residual branches are loud."""
    for name, tensor in model.state_dict().items():
        if name.endswith(("sampling_offsets.weight", "attention_weights.weight")):
            nn.init.normal_(tensor, std=0.5 / tensor.shape[1] ** 0.5)
        elif name.endswith("layer.2.normalization.weight"):
            nn.init.constant_(tensor, 0.05)
    return model.eval()


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, build in {"Deformable DETR": deformable_detr, "Mask2Former": mask2former}.items():
        torch.manual_seed(0)
        model, path = as_if_trained(build()), folder / f"{name}.onnx"
        torch.onnx.export(
            model, (torch.rand(IMAGE_SHAPE),), path, external_data=False, verbose=False
        )


if __name__ == "__main__":
    typer.run(main)
