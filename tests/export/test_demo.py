"""The shipped detector, its scenes, its training script and the `demo` command."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_area, box_iou, clip_boxes_to_image

import ortdeform
from cases import assert_close
from graphs import plugin_nodes
from ortdeform_torch import DeformConv2d
from ortdeform_torch.demo.backgrounds import photographs_of
from ortdeform_torch.demo.detector import WEIGHTS, trained_detector
from ortdeform_torch.demo.evaluate import average_precision, unseen_scenes
from ortdeform_torch.demo.scenes import SceneMaker, digits_of

FIELDS = ["boxes", "labels", "scores"]


@pytest.fixture(scope="module")
def detect(demo):
    session = ortdeform.session(demo[0] / "detector.onnx")

    def run(image):
        outputs = map(torch.from_numpy, session.run(FIELDS, {"image": image.numpy()}))
        return dict(zip(FIELDS, outputs, strict=True))

    return run


@pytest.fixture(scope="module")
def test_scenes():
    return SceneMaker("test", seed=1)


def test_the_command_does_the_whole_job(demo):
    folder, output = demo
    assert plugin_nodes(folder / "detector.onnx") == 2 * ["DeformConv"] + 2 * ["DeformRoIPool"]
    assert (np.asarray(Image.open(folder / "detections.png")) == (255, 212, 0)).all(axis=2).any()
    assert "Largest difference from PyTorch eager" in output
    assert "ms in PyTorch eager" in output


def test_the_exported_detector_finds_unseen_digits(detect):
    assert average_precision(detect, unseen_scenes(300))["AP50"] >= 0.88
    assert WEIGHTS.stat().st_size < 2_000_000


# At 196 x 300, torchvision's own code for tracing resizes to one pixel more than eager does.
@pytest.mark.parametrize("size", [(256, 384), (196, 300), (500, 333), (120, 700)])
def test_onnx_runtime_gives_eagers_detections(detect, test_scenes, size):
    image = test_scenes.make(*size, attempts=10).image
    with torch.no_grad():
        (expected,) = trained_detector()([image])
    assert len(expected["scores"]) > 0
    actual = detect(image)
    for name, tolerance in zip(FIELDS, [1e-2, 0, 1e-4], strict=True):
        assert_close(actual[name].numpy(), expected[name].numpy(), tolerance)


@pytest.mark.parametrize("level", [0.0, 0.5, 1.0])
def test_a_blank_image_gives_eagers_detections(detect, level):
    image = torch.full((3, 256, 320), level)
    with torch.no_grad():
        (expected,) = trained_detector()([image])
    torch.testing.assert_close(detect(image), expected, rtol=1e-4, atol=1e-4)


def test_the_learned_offsets_are_not_zero(test_scenes):
    detector, deviations = trained_detector(), {}
    convolutions = [m.conv_offset for m in detector.modules() if isinstance(m, DeformConv2d)]
    pooling = detector.roi_heads.box_roi_pool.pool
    for branch in [*convolutions, pooling.offset_fc]:
        branch.register_forward_hook(lambda module, _, out: deviations.update({module: out.std()}))
    with torch.no_grad():
        detector([test_scenes.make(256, 384, attempts=10).image])
    assert min(deviations[branch] for branch in convolutions) > 0.3  # In feature-map pixels.
    assert pooling.gamma * deviations[pooling.offset_fc] > 0.03  # As a share of the RoI's size.


@pytest.mark.parametrize("items_of", [lambda split: digits_of(split)[0], photographs_of])
def test_the_splits_share_no_digit_and_no_photograph(items_of):
    seen, unseen = ({item.tobytes() for item in items_of(split)} for split in ("train", "test"))
    assert not seen & unseen


def test_the_scenes_have_each_digit_and_each_size_in_boxes_that_lie_apart():
    scenes = unseen_scenes(40)
    boxes = torch.cat([scene.boxes for scene in scenes])
    assert torch.cat([scene.labels for scene in scenes]).unique().tolist() == list(range(1, 11))
    assert torch.bucketize(box_area(boxes), torch.tensor([32**2, 96**2])).bincount().min() > 30
    assert torch.equal(clip_boxes_to_image(boxes, (256, 384)), boxes)
    assert not any(box_iou(scene.boxes, scene.boxes).triu(1).any() for scene in scenes)


@pytest.mark.slow
def test_the_training_script_writes_weights_that_load(tmp_path):
    script = [sys.executable, "-m", "ortdeform_torch.demo.train", tmp_path]
    output = subprocess.check_output(
        [*script, "--steps", "10", "--more-steps", "5", "--last-steps", "5", "--test-scenes", "3"],
        text=True,
    )
    assert "AP50" in output
    assert trained_detector(tmp_path / WEIGHTS.name).backbone[-1][0].conv_offset.weight.any()
