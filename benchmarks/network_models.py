"""Export the benchmark's networks that need only PyTorch and torchvision. Weights are random."""

from collections.abc import Callable
from pathlib import Path

import torch
import torchvision
import typer
from torch import Tensor, nn

import ortdeform_torch
from ortdeform.bench.layers import OFFSET_DEVIATION

IMAGE_SHAPE = (1, 3, 608, 800)


def deformable(plain: nn.Conv2d) -> nn.Module:
    """A 3 x 3 layer of DCNv2. Most of an offset is its bias, or a random network is chaotic."""
    layer = ortdeform_torch.DeformConv2d(
        plain.in_channels,
        plain.out_channels,
        3,
        plain.stride,
        padding=1,
        groups=plain.groups,
        bias=False,
        modulated=True,
    )
    nn.init.normal_(layer.conv_offset.weight, std=0.5 / (4.5 * plain.in_channels) ** 0.5)
    assert layer.conv_offset.bias is not None
    nn.init.normal_(layer.conv_offset.bias, std=OFFSET_DEVIATION)
    return layer


def residual_backbone(model: nn.Module) -> nn.Module:
    """With DCNv2 in stages 3 to 5, and with small residual gains, as after training."""
    layers = list(model.children())[:-2]
    for block in (block for stage in layers[-3:] for block in stage.children()):
        assert isinstance(block.conv2, nn.Conv2d)
        block.conv2 = deformable(block.conv2)
    for name, parameter in model.named_parameters():
        if name.endswith("bn3.weight"):
            nn.init.constant_(parameter, 0.05)
    return nn.Sequential(*layers)


class DeformableHead(nn.Module):
    """A pyramid on a backbone's last three stages, and four deformable layers on each level."""

    def __init__(self, stages: list[nn.Module], widths: list[int], are_channels_last: bool) -> None:
        super().__init__()
        self.stages, self.are_channels_last = nn.ModuleList(stages), are_channels_last
        self.pyramid = torchvision.ops.FeaturePyramidNetwork(widths, 256)
        towers = (
            (deformable(nn.Conv2d(256, 256, 3)), nn.BatchNorm2d(256), nn.ReLU()) for _ in range(4)
        )
        self.head = nn.Sequential(
            *(x for tower in towers for x in tower), nn.Conv2d(256, 84, 3, padding=1)
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        levels = {}
        for name, stage in self.stages.named_children():
            x = stage(x)
            levels[name] = x.permute(0, 3, 1, 2) if self.are_channels_last else x
        return [self.head(level) for level in self.pyramid(levels).values()]


def swin() -> nn.Module:
    parts = torchvision.models.swin_t().features
    return DeformableHead([parts[:4], parts[4:6], parts[6:]], [192, 384, 768], True)


def convnext() -> nn.Module:
    parts = torchvision.models.convnext_tiny(layer_scale=0.5).features
    return DeformableHead([parts[:4], parts[4:6], parts[6:]], [192, 384, 768], False)


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "tuned/ResNet-50 with DCNv2": lambda: residual_backbone(torchvision.models.resnet50()),
    "tuned/Swin-T with a deformable head": swin,
    "unseen/ResNeXt-101 with DCNv2": lambda: residual_backbone(
        torchvision.models.resnext101_32x8d()
    ),
    "unseen/ConvNeXt-T with a deformable head": convnext,
}


def main(folder: Path) -> None:
    for name, build in NETWORKS.items():
        torch.manual_seed(0)
        model = build()
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.momentum = None
        with torch.no_grad():
            model(torch.rand(2, 3, 224, 224))
        (path := folder / f"{name}.onnx").parent.mkdir(parents=True, exist_ok=True)
        ortdeform_torch.export(
            model.eval(), torch.rand(IMAGE_SHAPE), path, dynamo=True, check=False
        )


if __name__ == "__main__":
    typer.run(main)
