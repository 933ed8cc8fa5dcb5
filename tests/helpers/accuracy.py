"""Accuracy on trained weights, for the lower precisions."""

import numpy as np
import onnx
import torch
from PIL import Image
from scipy.spatial import KDTree
from torch import nn

import ortdeform
from ortdeform_torch.demo.evaluate import average_precision


def forced(path, precision):
    """With every deformable layer in that precision, however narrow."""
    model = ortdeform.optimize(path, precision=precision)
    for node in model.graph.node:
        if node.op_type.endswith("DeformConv") and all(a.name != precision for a in node.attribute):
            node.attribute.append(onnx.helper.make_attribute(precision, 1))
    return model


def ap50(model, scenes):
    detector = ortdeform.Detector(model, threshold=0)

    def detect(image):
        found = detector(image.permute(1, 2, 0).numpy())
        return {name: torch.from_numpy(array) for name, array in found._asdict().items()}

    return average_precision(detect, scenes)["AP50"]


def _strongest_keypoints(scores):
    is_peak = scores == nn.functional.max_pool2d(torch.from_numpy(scores), 5, 1, 2).numpy()
    order = np.argsort(-(scores * is_peak), axis=None)[:500]
    return np.column_stack(np.unravel_index(order, scores.shape[2:]))


def aliked_keypoints_kept(test_data, precision):
    """The share of the strongest that stay within a pixel, and the largest change in a score."""
    models = test_data / "models"
    image = np.float32(Image.open(models / "astronaut.png").convert("RGB")).transpose(2, 0, 1) / 255
    session = ortdeform.session(forced(models / "aliked-t16.standard.onnx", precision))
    (scores,) = session.run(None, {session.get_inputs()[0].name: image[None]})
    expected = np.load(models / "aliked-t16.scores.npy")
    distances, _ = KDTree(_strongest_keypoints(scores)).query(_strongest_keypoints(expected))
    print(f"{np.mean(distances <= 1):.1%} of the keypoints stay")
    return np.mean(distances <= 1), np.abs(scores - expected).max()
