"""torchvision's own Faster R-CNN, with a feature pyramid and random weights."""

from contextlib import nullcontext

import pytest
import torch
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import ortdeform
from graphs import input_shapes, plugin_nodes
from networks import TorchvisionConv, with_random_offsets
from ortdeform_torch import DeformConv2d, ParityError, export
from ortdeform_torch.demo.detector import Design, build_detector


@pytest.fixture
def detector():
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    backbone.body.layer3[1].conv2 = TorchvisionConv(256)
    backbone.body.layer4[1].conv2 = DeformConv2d(512, 512, 3, padding=1)
    model = FasterRCNN(backbone, 4, min_size=96, max_size=200, rpn_post_nms_top_n_test=60)
    return with_random_offsets(model, 0.01).eval()


@pytest.mark.parametrize("make_image", [torch.rand, torch.zeros], ids=["noise", "blank"])
@pytest.mark.slow
def test_exports_with_a_free_image_size(detector, tmp_path, make_image):
    # At 147 x 190, torchvision's own code for tracing resizes to one pixel more than eager does.
    path, others = tmp_path / "model.onnx", [([make_image(3, 147, 190)],)]
    shapes = {"images": [{1: "height", 2: "width"}]}
    export(detector, ([make_image(3, 100, 120)],), path, dynamic_shapes=shapes, check_args=others)

    session = ortdeform.session(path)
    assert input_shapes(session) == {"images": [3, "height", "width"]}
    assert [output.name for output in session.get_outputs()] == ["boxes", "labels", "scores"]
    assert plugin_nodes(path) == ["DeformConv"] * 2


@pytest.mark.slow
def test_a_free_batch_is_refused(detector, tmp_path):
    with pytest.raises(ParityError, match=r"for batch = 2 instead of 1.*frozen"):
        export(
            detector, torch.rand(1, 3, 96, 96), tmp_path / "m.onnx", dynamic_shapes=({0: "batch"},)
        )


def test_each_image_of_a_fixed_batch_has_its_outputs(detector, tmp_path):
    images = [torch.rand(3, 96, 96), torch.rand(3, 80, 120)]
    report = export(detector, (images,), tmp_path / "model.onnx", dynamo=False)
    assert {"boxes_0", "labels_0", "scores_1"} < report.differences.keys()


@pytest.mark.parametrize("shift", [0.0, 3.0])
def test_tied_proposals_excuse_a_right_file_but_not_a_wrong_one(tmp_path, shift):
    def misplace(module, args, detections):
        if torch.onnx.is_in_onnx_export():
            detections[0]["boxes"] = detections[0]["boxes"] + shift

    untrained = build_detector(Design(), shorter_side=128)
    untrained.register_forward_hook(misplace)
    with pytest.raises(ParityError, match="'boxes' differs") if shift else nullcontext():
        export(untrained, ([torch.zeros(3, 160, 200)],), tmp_path / "model.onnx", dynamo=False)


def test_a_picture_without_proposals(tmp_path):
    def doubt_the_dark(module, args, outputs):
        logits, deltas = outputs
        return [
            logit + 1000 * (args[0][0].std() - 1e-3).clamp(max=0).sign() for logit in logits
        ], deltas

    untrained, dark = build_detector(Design(), shorter_side=128).eval(), torch.zeros(3, 128, 128)
    untrained.rpn.score_thresh, untrained.transform.image_mean = 0.01, [0, 0, 0]
    untrained.rpn.head.register_forward_hook(doubt_the_dark)
    assert len(untrained([dark])[0]["boxes"]) == 0
    export(
        untrained, ([1000 * torch.rand(3, 128, 128)],), path := tmp_path / "m.onnx", dynamo=False
    )
    assert ortdeform.session(path).run(["boxes"], {"images": dark.numpy()})[0].shape == (0, 4)
