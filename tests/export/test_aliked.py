"""ALIKED's score branch: a third party's trained network with four deformable convolutions."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
import torchvision
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torch.export import Dim

import ortdeform
from cases import assert_close
from graphs import op_types, plugin_nodes, run_stock
from ortdeform_torch import export

FORMS = ["standard", "mmcv", "unrolled"]


class Deformable(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.offset_conv = nn.Conv2d(inputs, 18, 3, padding=1)
        self.regular_conv = plain(inputs, outputs)

    def forward(self, x):
        limit = torch.sym_max(x.shape[2], x.shape[3]) / 4
        offset = self.offset_conv(x).clamp(-limit, limit)
        return torchvision.ops.deform_conv2d(x, offset, self.regular_conv.weight, padding=1)


def plain(inputs, outputs, kernel=3):
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)


class Block(nn.Module):
    def __init__(self, inputs, outputs, convolution, residual=True):
        super().__init__()
        self.conv1, self.bn1 = convolution(inputs, outputs), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs), nn.BatchNorm2d(outputs)
        self.downsample = nn.Conv2d(inputs, outputs, 1) if residual else None

    def forward(self, x):
        y = self.bn2(self.conv2(F.selu(self.bn1(self.conv1(x)))))
        return F.selu(y + self.downsample(x) if self.downsample else y)


class Aliked(nn.Module):
    def __init__(self, widths):
        super().__init__()
        first, second, third, fourth = widths
        self.block1 = Block(3, first, plain, residual=False)
        self.block2 = Block(first, second, plain)
        self.block3 = Block(second, third, Deformable)
        self.block4 = Block(third, fourth, Deformable)
        for stage, width in enumerate(widths, start=1):
            self.add_module(f"conv{stage}", plain(width, fourth // 4, 1))
        head = [plain(fourth, 8, 1), plain(8, 4), plain(4, 4), plain(4, 1)]
        self.score_head = nn.Sequential(*(m for conv in head for m in (conv, nn.SELU())))[:-1]

    def forward(self, image):
        x, maps = image, []
        for stage, pooling in enumerate([1, 2, 4, 4], start=1):
            x = self.get_submodule(f"block{stage}")(F.avg_pool2d(x, pooling))
            reduced = F.selu(self.get_submodule(f"conv{stage}")(x))
            maps.append(
                F.interpolate(reduced, image.shape[2:], mode="bilinear", align_corners=True)
            )
        return self.score_head(torch.cat(maps, dim=1)).sigmoid()


@pytest.fixture
def models(test_data):
    return test_data / "models"


@pytest.fixture
def astronaut(models):
    pixels = np.asarray(Image.open(models / "astronaut.png").convert("RGB"), np.float32) / 255
    return pixels.transpose(2, 0, 1)[None].copy()


def scores(session, image):
    return session.run(None, {session.get_inputs()[0].name: image})[0]


@pytest.mark.parametrize("form", FORMS)
def test_each_file_runs_on_four_plugin_nodes(isa, models, astronaut, tmp_path, form):
    path = models / f"aliked-t16.{form}.onnx"
    assert plugin_nodes(ortdeform.optimize(path)) == ["DeformConv"] * 4

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "as-run.onnx")
    session = ortdeform.session(path, options)
    assert plugin_nodes(tmp_path / "as-run.onnx") == ["DeformConv"] * 4
    assert_close(scores(session, astronaut), np.load(models / "aliked-t16.scores.npy"))


@pytest.mark.parametrize("standard", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_each_file_goes_to_stock_onnx_runtime(models, astronaut, form, standard):
    optimized = ortdeform.optimize(models / f"aliked-t16.{form}.onnx", standard=standard)
    onnx.checker.check_model(optimized, full_check=True)
    assert "GatherND" not in op_types(optimized)
    (actual,) = run_stock(optimized, {"image": astronaut})
    assert_close(actual, np.load(models / "aliked-t16.scores.npy"))


@pytest.mark.parametrize(("name", "widths"), [("t16", (8, 16, 32, 64)), ("n16", (16, 32, 64, 128))])
@pytest.mark.slow
def test_our_export_of_the_published_weights(models, astronaut, tmp_path, name, widths):
    model = Aliked(widths).eval()
    model.load_state_dict(load_file(models / f"aliked-{name}.safetensors"))
    path, shapes = tmp_path / "aliked.onnx", ({2: 32 * Dim("rows"), 3: 32 * Dim("columns")},)
    export(model, torch.from_numpy(astronaut), path, dynamic_shapes=shapes)
    assert plugin_nodes(path) == ["DeformConv"] * 4

    session = ortdeform.session(path)
    assert_close(scores(session, astronaut), np.load(models / f"aliked-{name}.scores.npy"))
    crop = astronaut[:, :, 32:192, 100:324].copy()
    assert_close(scores(session, crop), model(torch.from_numpy(crop)).detach().numpy())
