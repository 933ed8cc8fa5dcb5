"""The real detectron2. `make test-libraries` runs this in an environment of its own."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from detectron2 import layers, model_zoo
from detectron2.modeling import build_model
from torch import nn

import ortdeform
from cases import assert_close
from graphs import op_types, plugin_nodes
from networks import assert_exports, with_random_offsets
from ortdeform_torch import export

FREE_SIZES = {"x": {0: "batch", 2: "height", 3: "width"}}


class Block(nn.Module):
    def __init__(self, modulated, deformable_groups):
        super().__init__()
        self.modulated, self.taps = modulated, 9 * deformable_groups
        self.conv2_offset = nn.Conv2d(8, (2 + modulated) * self.taps, 3, 2, 2, 2)
        norm = layers.FrozenBatchNorm2d(6)
        for buffer in norm.buffers():
            buffer.uniform_(0.5, 1.5)
        layer = layers.ModulatedDeformConv if modulated else layers.DeformConv
        self.conv2 = layer(8, 6, 3, 2, 2, 2, 2, deformable_groups, norm=norm, activation=F.relu)
        with_random_offsets(self)

    def branches(self, x):
        branch = self.conv2_offset(x)
        offset = branch[:, : 2 * self.taps]
        return (offset, branch[:, 2 * self.taps :].sigmoid()) if self.modulated else (offset,)

    def forward(self, x):
        return self.conv2(x, *self.branches(x))

    def by_torchvision(self, x):
        (offset, *mask), layer = self.branches(x), self.conv2
        y = torchvision.ops.deform_conv2d(x, offset, layer.weight, layer.bias, 2, 2, 2, *mask)
        return layer.norm(y).relu()


@pytest.mark.parametrize("dynamo", [True, False])
def test_v1_matches_its_own_kernel(dynamo, tmp_path):
    examples, path = (
        [(torch.randn(2, 8, 11, 12),), (torch.randn(3, 8, 16, 9),)],
        tmp_path / "m.onnx",
    )
    report = assert_exports(Block(False, 1), examples, path, dynamo=dynamo, dynamic_axes=FREE_SIZES)
    assert plugin_nodes(path) == ["DeformConv"]
    assert "Relu" not in op_types(path)
    assert list(report.references.values()) == ["its own kernel"]


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize(("modulated", "deformable_groups"), [(False, 2), (True, 1), (True, 4)])
def test_layers_without_a_cpu_kernel(modulated, deformable_groups, dynamo, tmp_path):
    model, path = Block(modulated, deformable_groups), tmp_path / "model.onnx"
    report = export(model, torch.randn(2, 8, 11, 12), path, dynamo=dynamo, dynamic_axes=FREE_SIZES)
    (reference,) = report.references.values()
    assert "not supported on CPUs" in reference

    x = torch.randn(3, 8, 16, 9)
    (actual,) = ortdeform.session(path).run(None, {"x": x.numpy()})
    assert_close(actual, model.by_torchvision(x).detach().numpy())


class Detections(nn.Module):
    """Tensors in and out, in place of detectron2's dictionaries and `Instances`."""

    def __init__(self, detector):
        super().__init__()
        self.detector = detector

    def forward(self, image):
        (found,) = self.detector.inference([{"image": image}], do_postprocess=False)
        boxes, masks = found.pred_boxes.tensor, found.pred_masks
        return {
            "boxes": boxes,
            "scores": found.scores,
            "labels": found.pred_classes,
            "masks": masks,
        }


def test_mask_rcnn_with_deformable_stages(tmp_path):
    config = model_zoo.get_config("Misc/mask_rcnn_R_50_FPN_1x_dconv_c3-c5.yaml")
    config.merge_from_list(["MODEL.DEVICE", "cpu", "MODEL.PIXEL_STD", [2000.0] * 3])
    config.merge_from_list(["MODEL.RPN.POST_NMS_TOPK_TEST", 50, "TEST.DETECTIONS_PER_IMAGE", 10])
    config.MODEL.ROI_HEADS.SCORE_THRESH_TEST = 0.0
    model = Detections(with_random_offsets(build_model(config), deviation=0.02)).eval()

    path, axes = tmp_path / "mask-rcnn.onnx", {"image": {1: "height", 2: "width"}}
    examples = [(255 * torch.rand(3, 128, 160),), (255 * torch.rand(3, 150, 100),)]
    report = export(model, examples[0], path, dynamic_axes=axes, check_args=examples[1:])
    assert plugin_nodes(path) == ["DeformConv"] * 13
    assert list(report.references.values()) == ["its own kernel"]

    (image,) = examples[1]
    scores = ortdeform.session(path).run(["scores"], {"image": image.numpy()})[0]
    assert len(scores) == 10
    assert_close(scores, model(image)["scores"].detach().numpy())
