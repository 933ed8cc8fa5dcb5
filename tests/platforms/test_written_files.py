"""Files as we write them today, opened directly by whichever ONNX Runtime is on the path."""

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import ortdeform
from attention_models import Attention, ConvV3, plainly_exported
from cases import RANDOM_CASES, assert_close
from graphs import plugin_nodes, run_stock
from ortdeform.cli import app
from ortdeform.operators import SAMPLE_SUMS


def test_an_optimized_file_of_a_newer_ir_version(test_data, tmp_path):
    models, options = test_data / "models", onnxruntime.SessionOptions()
    ortdeform.optimize_file(models / "aliked-t16.standard.onnx", tmp_path / "m.onnx")
    options.register_custom_ops_library(ortdeform.library_path())
    image = np.float32(Image.open(models / "astronaut.png").convert("RGB")).transpose(2, 0, 1) / 255
    for session in (
        onnxruntime.InferenceSession(tmp_path / "m.onnx", options),
        ortdeform.session(models / "aliked-t16.standard.onnx"),
    ):
        (scores,) = session.run(None, {session.get_inputs()[0].name: image[None]})
        assert_close(scores, np.load(models / "aliked-t16.scores.npy"))


@pytest.mark.parametrize("build", [Attention, ConvV3])
def test_a_recovered_graph_with_the_plugin_and_without(build):
    model, image = build(), torch.randn(2, 3, 12, 16)
    optimized = ortdeform.optimize(plainly_exported(model, image, opset_version=17))
    assert plugin_nodes(optimized)
    feed, expected = {"image": image.numpy()}, model(image)[0].detach().numpy()
    assert_close(ortdeform.session(optimized).run(None, feed)[0], expected)
    assert_close(run_stock(optimized, feed)[0], expected)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("op_type", SAMPLE_SUMS)
def test_standard_forms_whose_inputs_may_be_absent(op_type, seed):
    case = RANDOM_CASES[op_type](seed)
    assert_close(run_stock(ortdeform.optimize(case.model()), case.feed())[0], case.eager())


def test_the_check_passes():
    assert CliRunner().invoke(app, ["check"], catch_exceptions=False).exit_code == 0


def test_the_demo_exports_and_detects(demo):
    folder, output = demo
    assert "Largest difference from PyTorch eager" in output
    assert len(ortdeform.Detector(folder / "detector.onnx")(folder / "detections.png").boxes) > 0
