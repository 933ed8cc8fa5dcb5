"""int16 on whole models: through `export` and each interface, and on trained weights."""

import json

import numpy as np
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import ortdeform
from accuracy import aliked_keypoints_kept, ap50, forced
from graphs import op_types, plugin_nodes
from networks import with_random_offsets
from ortdeform import _kernels
from ortdeform.cli import app
from ortdeform_torch import DeformConv2d, export
from ortdeform_torch.demo.evaluate import unseen_scenes
from pictures import SCENES

pytestmark = pytest.mark.skipif(not _kernels.gains_from_int16(), reason="This processor has none")


@pytest.mark.parametrize("dynamo", [True, False])
def test_export(tmp_path, dynamo):
    model = nn.Sequential(
        *(
            nn.Conv2d(16, 32, 1),
            nn.BatchNorm2d(32),
            nn.SiLU(),
            DeformConv2d(32, 32, 3, modulated=True),
        ),
        *(
            nn.Hardswish(),
            nn.Flatten(2),
            nn.Linear(16, 24),
            nn.GELU(),
            nn.Flatten(),
            nn.Linear(768, 5),
        ),
    )
    model, path = with_random_offsets(model, 0.02), tmp_path / "m.onnx"
    report = export(model, torch.randn(1, 16, 6, 6), path, precision="int16", dynamo=dynamo)
    assert plugin_nodes(path) == ["FusedConv", "FusedConv", "FusedDeformConv", "Linear", "Linear"]
    assert not {"Sigmoid", "HardSwish", "Erf", "Add"} & set(op_types(path))
    (error,) = report.int16_errors.values()
    assert 0 < error < 1e-3
    assert [file.name for file in tmp_path.iterdir()] == ["m.onnx"]


def test_the_demo_detector_keeps_its_accuracy(demo_model):
    scenes = unseen_scenes(300)
    before, after = ap50(demo_model, scenes), ap50(forced(demo_model, "int16"), scenes)
    print(f"AP50 {before:.4f} becomes {after:.4f}")
    assert abs(after - before) <= 0.002


def test_aliked_keeps_its_keypoints(test_data):
    kept, change = aliked_keypoints_kept(test_data, "int16")
    assert kept >= 0.995
    assert change > 1e-5


def test_detect_takes_the_precision(demo_model):
    def boxes(*options):
        # In the first scene, rounding decides between two boxes of one digit.
        result = CliRunner().invoke(app, ["detect", str(demo_model), str(SCENES[1]), *options])
        return np.array([found["box"] for found in json.loads(result.stdout)["detections"]])

    assert 0 < np.abs(boxes("--precision", "int16") - boxes()).max() < 0.1


def test_plot_sees_through_an_int16_file(demo_model):
    def drawn(model):
        figure = ortdeform.plot(model, SCENES[0], [(60, 70)])
        return np.concatenate([c.get_offsets() for axes in figure.axes for c in axes.collections])

    lowered = ortdeform.optimize(demo_model, precision="int16")
    assert "FusedDeformConv" in plugin_nodes(lowered)
    np.testing.assert_allclose(drawn(lowered), drawn(demo_model), atol=0.01)
