"""A whole network: ResNet-50 with DCNv2 in stages 3 to 5, exported with free sizes."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torchvision
import typer
from torch import nn

import ortdeform
import ortdeform_torch
from ortdeform.bench.engines import OURS, expect_agreement, session_engine
from ortdeform.bench.layers import OFFSET_DEVIATION
from ortdeform.bench.report import milliseconds, print_markdown
from ortdeform.bench.timing import best_times, describe_machine, timing_options
from ortdeform.library import import_onnxruntime

IMAGE_SHAPE = (1, 3, 608, 800)
FREE_SIZES = ({0: "batch", 2: "height", 3: "width"},)


def resnet50(deformable: bool) -> nn.Module:
    torch.manual_seed(0)
    model = torchvision.models.resnet50()
    for block in (*model.layer2, *model.layer3, *model.layer4) if deformable else ():
        channels, stride = block.conv2.in_channels, block.conv2.stride
        block.conv2 = ortdeform_torch.DeformConv2d(
            channels, channels, 3, stride, padding=1, bias=False, modulated=True
        )
        # Its input follows a normalisation and a ReLU, and so has a mean square of one half.
        nn.init.normal_(
            block.conv2.conv_offset.weight, std=OFFSET_DEVIATION / (4.5 * channels) ** 0.5
        )
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    # Small residual gains, as after training. Otherwise random offsets make the network chaotic.
    for name, parameter in model.named_parameters():
        if name.endswith("bn3.weight"):
            nn.init.constant_(parameter, 0.05)
    with torch.no_grad():
        model(torch.rand(2, 3, 224, 224))
    return nn.Sequential(*list(model.children())[:-2]).eval()


def report(title: str, times: dict[str, float], baseline: str) -> None:
    rows = ([name, milliseconds(t), f"{t / times[baseline]:.2f}"] for name, t in times.items())
    print_markdown(title, ["", "Milliseconds", "Ratio"], rows)


def main(threads: int = 2, dynamo: bool = True, rounds: int = 9) -> None:
    stock = import_onnxruntime().InferenceSession
    with tempfile.TemporaryDirectory() as folder:
        plain, ours, standard = (Path(folder) / f"{name}.onnx" for name in "abc")
        for path in (plain, ours):
            model, example = resnet50(path is ours), torch.rand(1, 3, 128, 160)
            ortdeform_torch.export(model, example, path, dynamic_shapes=FREE_SIZES, dynamo=dynamo)
        ortdeform.optimize_file(ours, standard, standard=True)

        openers: dict[str, Callable[[], object]] = {
            "Plain ResNet-50": lambda: stock(plain, timing_options(threads)),
            "DCNv2, stock ONNX Runtime": lambda: stock(standard, timing_options(threads)),
            "DCNv2, ortdeform": lambda: ortdeform.session(ours, timing_options(threads)),
            "DCNv2, ortdeform, from standard nodes": lambda: ortdeform.session(
                standard, timing_options(threads)
            ),
        }
        feed = {"input": np.random.default_rng(0).random(IMAGE_SHAPE, np.float32)}
        engines = {name: session_engine(open_it(), feed) for name, open_it in openers.items()}
        expect_agreement(
            {OURS: engines["DCNv2, ortdeform"], "stock": engines["DCNv2, stock ONNX Runtime"]}
        )
        print(describe_machine(threads))
        int8 = ortdeform.session(
            ortdeform.optimize(ours, precision="int8"), timing_options(threads)
        )
        engines["DCNv2, ortdeform, int8"] = session_engine(int8, feed)
        report("Running at 608 x 800", best_times(engines, rounds), "Plain ResNet-50")
        del engines, openers["Plain ResNet-50"]
        report("Opening a session", best_times(openers, rounds), "DCNv2, stock ONNX Runtime")


if __name__ == "__main__":
    typer.run(main)
