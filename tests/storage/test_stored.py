"""What users have stored goes on opening, and gives what eager PyTorch gave when it was written."""

import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torchvision.models.detection.roi_heads import paste_masks_in_image

import ortdeform
from cases import assert_close
from networks import AllOperators
from ortdeform_torch.demo.detector import trained_detector
from stored_files import FILES, FOLDER, stored_case


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_each_node_form(path):
    inputs, expected, tolerance = stored_case(path)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(ortdeform.library_path())
    for session in (onnxruntime.InferenceSession(path, options), ortdeform.session(path)):
        feed = dict(zip((entry.name for entry in session.get_inputs()), inputs, strict=True))
        assert_close(session.run(None, feed)[0], expected, tolerance)


def test_a_detectors_metadata():
    described = ortdeform.Detector(FOLDER / "detector.onnx").describe(np.ones((20, 20, 3)))
    assert described["detections"] == [
        {"box": [10, 10, 20, 20], "score": 0.5, "label": 2, "name": "ç"}
    ]


def test_a_detectors_metadata_with_masks():
    found = ortdeform.Detector(FOLDER / "detector-masks.onnx")(np.ones((117, 120, 3)))
    box = torch.tensor([[20, 10 * 117 / 59, 80, 50 * 117 / 59]])  # 58.5 rows are rounded up.
    assert_close(found.boxes[1:], box.numpy())
    expected = paste_masks_in_image(torch.ones(1, 1, 2, 2), box, (117, 120))[0, 0] >= 0.25
    assert (found.masks[1] != expected.numpy()).sum() == 0


def test_a_checkpoint_of_each_layer():
    stored, model = torch.load(FOLDER / "layers.pt", weights_only=True), AllOperators().eval()
    model.load_state_dict(stored["state"])
    torch.testing.assert_close(model(*stored["args"]), stored["result"])


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save(Touch(), tmp_path / "weights.pt")
    with pytest.raises(pickle.UnpicklingError):
        trained_detector(tmp_path / "weights.pt")
    assert not (tmp_path / "ran").exists()
