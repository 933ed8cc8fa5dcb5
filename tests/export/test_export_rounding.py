"""`export` judges each value by its own size, and by what rounding does to it in eager."""

import pytest
import torch
from torch import nn
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from networks import Function, drift, with_random_offsets
from ortdeform_torch import DeformConv2d, ParityError, deformify_pooling, export
from ortdeform_torch.exporting.compare_detections import DetectionSpread, compare_detections
from ortdeform_torch.exporting.tolerance import Tolerance

FREE = {"dynamic_shapes": ({2: "height", 3: "width"},), "dynamo": False}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    "beside",
    [
        lambda y, x: y.masked_fill(x > 1.5, -1e9),
        lambda y, x: y.masked_fill(x < 1.5, torch.finfo(torch.float32).min),
        lambda y, x: y + (x > 0) * -1e4,
        lambda y, x: torch.where(x > 0, 1e6 * x.cumsum(-1), y),
        lambda y, x: torch.cat([1000 * x.abs(), y[..., :1].sigmoid()], dim=-1),
    ],
    ids=["a sentinel", "mostly sentinels", "an added mask", "large sums", "boxes and a score"],
)
def test_large_values_excuse_no_error_in_small_ones(path, beside):
    def model(error):
        return Function(lambda x: beside(x * (1 + drift(error)), x))

    x = torch.randn(1, 3, 8, 8)
    export(model(0), x, path, dynamo=False)
    with pytest.raises(ParityError, match="output 'output' differs"):
        export(model(0.02), x, path, dynamo=False)


def magnifier(depth, error=0.0):
    """Each layer's offsets follow its input closely, so that it multiplies any error."""
    torch.manual_seed(0)
    layers = []
    for _ in range(depth):
        layers += [layer := DeformConv2d(16, 16, 3, padding=1), nn.GroupNorm(1, 16), nn.ReLU()]
        nn.init.kaiming_normal_(layer.weight)
        nn.init.normal_(layer.conv_offset.weight, std=0.2)
    return nn.Sequential(*layers, Function(lambda x: x * (1 + drift(error))))


def test_a_model_that_magnifies_rounding_is_told_from_a_wrong_one(path):
    x = torch.randn(1, 16, 24, 24)
    assert export(magnifier(20), x, path, **FREE).differences["output"] > 2e-3
    with pytest.raises(ParityError, match="for the example, output 'output' differs"):
        export(magnifier(12, error=0.02), x, path, **FREE)


def test_where_rounding_swamps_the_result_that_is_said(path):
    model = nn.Sequential(magnifier(8), Function(lambda x: (1e7 * (x + 1).mean(1).log()).sin()))
    with pytest.raises(ParityError, match=r"rounding alone.*cannot be checked"):
        export(model, torch.randn(1, 16, 24, 24), path, dynamo=False)


def test_a_stated_tolerance_holds_and_rounding_is_not_called_a_frozen_dimension(path):
    model = nn.Upsample((7, 333), mode="bilinear")
    options = {"dynamic_shapes": ({3: "width"},), "dynamo": False}
    x = 255 * torch.rand(1, 3, 7, 333)
    export(model, x.repeat(1, 1, 1, 5)[..., :1201], path, **options)
    with pytest.raises(ParityError, match=r"check_args\[0\].*no more than rounding") as refusal:
        export(
            model, x, path, **options, rtol=1e-7, check_args=[(255 * torch.rand(1, 3, 7, 1201),)]
        )
    assert "frozen" not in str(refusal.value)


def test_a_models_own_state_does_not_pass_for_rounding(path):
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x.sum(0) * self.calls

    with pytest.raises(ParityError, match="changes from one run of PyTorch to the next"):
        export(Counting(), torch.rand(2, 3), path, dynamo=False)


def test_a_detection_is_excused_only_where_rounding_made_it_come_or_go():
    def found(*lefts):
        left = torch.tensor(lefts, dtype=torch.float32)
        return {"boxes": left[:, None] + torch.tensor([0, 0, 10, 10]), "scores": 1 - left / 100}

    def compare(*lefts):
        return compare_detections(found(*lefts), eager, "scores", Tolerance(1e-4, 1e-5), spread)

    eager, spread = found(0, 20, 40), DetectionSpread()
    spread.add(eager, found(0.1, 20, 60))
    assert compare(0.15, 20, 61)["boxes"] == pytest.approx(0.15, abs=1e-5)
    for wrong in [(0.3, 20, 40), (0, 20.1, 40), (0, 40), (0, 20, 40, 60, 80)]:
        with pytest.raises(ParityError):
            compare(*wrong)


@pytest.mark.parametrize("error", [0.0, 0.05])
@pytest.mark.slow
def test_mask_r_cnn_with_deformable_pooling(path, error):
    def fade(module, args, detections):
        detections[0]["masks"] = detections[0]["masks"] * (1 - drift(error))

    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    sizes = {"min_size": 200, "rpn_post_nms_top_n_test": 20, "box_detections_per_img": 8}
    detector = with_random_offsets(deformify_pooling(MaskRCNN(backbone, 3, **sizes)), 0.01)
    detector.register_forward_hook(fade)
    args = ([torch.rand(3, 300, 400)],)
    if error:
        with pytest.raises(ParityError, match="'masks' differs"):
            export(detector, args, path, dynamo=False)
    else:
        assert "masks" in export(detector, args, path, dynamo=False).differences
