"""Files as we write them today, opened directly by whichever ONNX Runtime is on the path."""

import numpy as np
import onnxruntime
from PIL import Image

import ortdeform
from cases import assert_close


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


def test_the_demo_exports_and_detects(demo):
    folder, output = demo
    assert "Largest difference from PyTorch eager" in output
    assert len(ortdeform.Detector(folder / "detector.onnx")(folder / "detections.png").boxes) > 0
