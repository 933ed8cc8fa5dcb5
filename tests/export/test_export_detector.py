"""`export_detector` on torchvision's detectors, and what it refuses. See also `tests/libraries`."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torchvision.models.detection import FCOS, MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.transforms.functional import to_tensor

import ortdeform
from graphs import all_nodes, plugin_nodes
from networks import drift
from ortdeform_torch import DeformConv2d, ExportError, ParityError, export, export_detector
from whole_detectors import (
    assert_same_detections,
    compare,
    inference_of,
    run_export,
    with_lively_weights,
)

SIZES = {"min_size": 96, "max_size": 160}


class Backbone(nn.Module):
    out_channels = 32

    def __init__(self, last=lambda x: x):
        super().__init__()
        self.stem, self.conv = nn.Conv2d(3, 32, 8, 8), DeformConv2d(32, 32, 3, padding=1)
        self.last = last

    def forward(self, x):
        return self.last(self.conv(self.stem(x).relu()))


@torch.no_grad()
def infer(model, picture):
    (found,) = model([to_tensor(picture)])
    masks = (found["masks"][:, 0] >= 0.5).numpy() if "masks" in found else None
    return found["boxes"].numpy(), found["scores"].numpy(), found["labels"].numpy(), masks


def lively(model):
    return with_lively_weights(model.eval(), lambda picture: infer(model, picture))


def fcos(last=lambda x: x, **options):
    anchors = AnchorGenerator(((8,),), ((1.0,),))
    model = FCOS(
        Backbone(last), 3, anchor_generator=anchors, detections_per_img=20, **SIZES, **options
    )
    return lively(model)


@pytest.fixture(scope="module")
def mask_rcnn():
    model = MaskRCNN(
        Backbone(),
        num_classes=3,
        rpn_anchor_generator=AnchorGenerator(((24, 48),), ((1.0,),)),
        rpn_post_nms_top_n_test=30,
        box_detections_per_img=10,
        mask_head=MaskRCNNHeads(32, [256], 1),
        **SIZES,
    )
    model.roi_heads.mask_predictor = MaskRCNNPredictor(256, 8, 3)
    return lively(model)


def test_mask_rcnn_stops_before_its_masks_are_pasted(mask_rcnn, tmp_path):
    steps, path = [], tmp_path / "detector.onnx"
    report = export_detector(mask_rcnn, path, class_names=["", "a", "b"], progress=steps.append)
    assert (report.has_masks, report.agreement.matched, report.agreement.unmatched) == (True, 40, 0)
    assert "Checking that it can find nothing" in steps
    assert plugin_nodes(path) == ["DeformConv", "DeformRoIPool", "DeformRoIPool"]
    assert_same_detections(path, lambda picture: infer(mask_rcnn, picture))

    image = np.random.default_rng(0).random((1, 3, 700, 900), np.float32)
    assert ortdeform.session(path).run(["masks"], {"image": image})[0].shape == (10, 28, 28)
    onnx.checker.check_model(path)


def test_masks_that_a_plain_export_has_pasted_reach_the_detector(mask_rcnn, tmp_path):
    shapes, path = ([{1: "height", 2: "width"}],), tmp_path / "detector.onnx"
    export(
        mask_rcnn,
        ([torch.rand(3, 99, 130)],),
        path,
        dynamic_shapes=shapes,
        dynamo=False,
        check=False,
    )
    assert_same_detections(path, lambda picture: infer(mask_rcnn, picture))


def test_a_model_that_finds_nothing_in_our_pictures_is_still_checked(tmp_path):
    model, path = fcos(score_thresh=0.999), tmp_path / "detector.onnx"
    assert export_detector(model, path).agreement.matched == 80
    assert model.score_thresh == 0.999
    assert len(ortdeform.Detector(path, threshold=0)(np.zeros((99, 99, 3))).scores) == 0


def after_a_squeeze(x):
    """PyTorch's exporter alone would make this count a constant."""
    cells = torch.squeeze(x[0, 0].reshape(-1, 1))
    return x * cells.new_ones(cells.size(0)).sum() / 200


def test_sizes_stay_free_in_the_ways_that_libraries_write(tmp_path):
    def habits(x):
        x = after_a_squeeze(x) * x.new_tensor([x.shape[2], x.shape[3]]).mean() / 14
        x[:, ::2].clamp_(max=0.5)
        return x

    export_detector(model := fcos(habits), path := tmp_path / "detector.onnx")
    assert_same_detections(path, lambda picture: infer(model, picture))


FAULTS = {
    "a branch": (lambda x: x if x.max() < 1e6 else -x, ExportError, "<lambda>, which decides in"),
    "a size": (
        lambda x: x + 1e-9 * int(x.shape[2]),
        ExportError,
        "<lambda>, whose trace holds for",
    ),
    "a wrong value": (
        lambda x: x + drift(0.1) * x.relu(),
        ParityError,
        "differ from those of torchvision",
    ),
    "an operator": (lambda x: torch.fft.fft2(x).real / 9, ExportError, "fft_fft2"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_model_that_a_file_cannot_hold_is_refused(fault, tmp_path):
    last, kind, cause = FAULTS[fault]
    (path := tmp_path / "detector.onnx").write_text("older")
    with pytest.raises(kind, match=f"detector.onnx was not written: .*{cause}"):
        export_detector(fcos(last, score_thresh=0.999 if kind is ParityError else 0.1), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["older"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("config.py out.onnx", "Give its --checkpoint"),
        ("typo.py out.onnx --checkpoint epoch.pth", "No such file or directory: 'typo.py'"),
        ("config.py out.onnx --checkpoint typo.pth", "No such file or directory: 'typo.pth'"),
        ("epoch.pth out.onnx", "epoch.pth is not a config"),
        ("config.py epoch.pth --checkpoint epoch.pth", "would overwrite an input"),
        ("config.py out.onnx --checkpoint config.py", "config.py is not a checkpoint"),
        ("config.py out.onnx --checkpoint epoch.pth --image config.py", "not an image"),
        ("config.py out.onnx --checkpoint epoch.pth", "needs mmcv, and that is not installed"),
    ],
)
def test_the_commands_errors(line, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.py").write_text("model = {}")
    torch.save(nn.Linear(2, 2).state_dict(), "epoch.pth")
    assert cause in run_export(*line.split(), status=1).stderr.splitlines()[-1]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["config.py", "epoch.pth"]


def test_a_lower_precision_is_applied_after_the_check(tmp_path):
    model, path = fcos(), tmp_path / "detector.onnx"
    report = export_detector(model, path, precision="int16")
    assert set(plugin_nodes(path)) == {"FusedConv", "FusedDeformConv"}
    assert report.notes[-1].startswith("In int16, ")
    assert [file.name for file in tmp_path.iterdir()] == [path.name]
    result = compare(inference_of(path), lambda picture: infer(model, picture))
    assert result.unmatched <= result.detections // 10


@pytest.mark.parametrize("is_changed", [False, True])
def test_only_the_kept_part_of_a_list_is_sorted(tmp_path, is_changed):
    def plus_the_largest(x):
        values, places = (listed := x.flatten().clone()).sort(descending=True)
        if is_changed:
            listed[0] = values[1] = 9
        return x + 0.01 * (values[:5].sum() + listed[places[:5]].sum())

    export_detector(fcos(plus_the_largest), path := tmp_path / "detector.onnx")
    first = next(node for node in all_nodes(path) if node.op_type == "TopK")
    is_cut = any(reader.op_type == "Slice" for reader in first.outputs[1].consumers())
    assert is_cut == is_changed
