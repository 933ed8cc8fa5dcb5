"""`deformify` and `deformify_pooling`: nothing changes until the offsets move."""

import copy

import pytest
import torch
import torchvision
from torch import nn
from torch.testing import assert_close
from torchvision.models.detection import FasterRCNN, MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops import MultiScaleRoIAlign

from graphs import op_types, plugin_nodes
from networks import assert_exports, with_random_offsets
from ortdeform_torch import (
    DeformConv2d,
    MultiScaleDeformRoIPool,
    deformify,
    deformify_pooling,
    export,
    offset_parameters,
    parameter_groups,
    with_mask_scale,
)


def deformable_layers(model):
    return [module for module in model.modules() if isinstance(module, DeformConv2d)]


@pytest.mark.parametrize("modulated", [False, True])
@pytest.mark.parametrize(
    ("name", "pattern", "count"),
    [
        ("resnet50", "layer[234].*.conv2", 13),
        ("resnext50_32x4d", "layer[34].*.conv2", 9),
        ("mobilenet_v2", "features.1?.conv.1.0", 8),
    ],
)
def test_torchvisions_networks(name, pattern, count, modulated):
    model, images = torchvision.models.get_model(name), torch.randn(4, 3, 96, 96)
    for module in model.modules():  # Without real statistics, the signal fades or explodes.
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(images)
        expected = model.eval()(images)
    actual = deformify(model, pattern, modulated=modulated)(images)

    assert len(deformable_layers(model)) == count
    assert_close(actual, expected, rtol=0, atol=1e-4)
    actual.square().sum().backward()
    assert len(offset_parameters(model)) == 2 * count
    assert all(parameter.grad.any() for parameter in offset_parameters(model))


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel_size": 3, "stride": (2, 1), "padding": (0, 2), "dilation": (1, 2), "groups": 2},
        {"kernel_size": (2, 4), "padding": "same", "dilation": (3, 1), "bias": False},
        {"kernel_size": 1, "padding": "valid"},
    ],
)
def test_settings_type_and_frozen_state_are_kept(settings):
    plain = nn.Sequential(nn.Conv2d(4, 6, **settings)).double().requires_grad_(False).eval()
    model = deformify(copy.deepcopy(plain), "0", modulated=True, offset_groups=2)
    x = torch.randn(2, 4, 9, 8, dtype=torch.float64)
    assert_close(model(x), plain(x))
    assert not model[0].training
    assert [p for p in model.parameters() if p.requires_grad] == offset_parameters(model)


def test_the_device_is_kept():
    layer = deformify(nn.Conv2d(4, 4, 3, device="meta"), "*", modulated=True)
    assert {tensor.device.type for tensor in layer.state_dict().values()} == {"meta"}


def test_checkpoints_load_with_their_mask_scale():
    def fresh():
        return deformify(nn.Sequential(nn.Conv2d(4, 4, 3)), "0", modulated=True)

    plain, x = nn.Sequential(nn.Conv2d(4, 4, 3)), torch.randn(1, 4, 6, 6)
    model = with_random_offsets(fresh())
    model.load_state_dict(plain.state_dict())
    assert_close(model(x), plain(x))

    model.load_state_dict(with_mask_scale(dict(model.named_parameters()), model, 1))
    reloaded = fresh()
    reloaded.load_state_dict(with_mask_scale(model.state_dict(), reloaded, 2))
    assert (fresh()[0].mask_scale, reloaded[0].mask_scale) == (2, 1)


@pytest.mark.parametrize("strict", [True, False])
def test_a_masks_scale_is_never_guessed(strict):
    trained, model = (
        with_random_offsets(deformify(nn.Sequential(nn.Conv2d(4, 4, 3)), "0", modulated=True))
        for _ in range(2)
    )
    without_buffer, x = trained.state_dict(), torch.randn(1, 4, 6, 6)
    del without_buffer["0.mask_scale"]
    for checkpoint in (dict(trained.named_parameters()), without_buffer):
        before = model(x)
        with pytest.raises(RuntimeError, match=r"no '0\.mask_scale'.*with_mask_scale"):
            model.load_state_dict(checkpoint, strict)
        assert_close(model(x), before)
        model.load_state_dict(with_mask_scale(checkpoint, model, 2), strict)
        assert_close(model(x), trained(x))
        assert "0.mask_scale" not in checkpoint


@pytest.mark.parametrize("dynamo", [True, False])
def test_the_mask_is_fused_with_its_scale(tmp_path, dynamo):
    model = deformify(nn.Sequential(nn.Conv2d(4, 4, 3, padding="same")), "0", modulated=True)
    examples = [(torch.randn(1, 4, 6, 7),)]
    assert_exports(with_random_offsets(model), examples, tmp_path / "m.onnx", dynamo=dynamo)
    assert op_types(tmp_path / "m.onnx") == ["Conv", "DeformConv"]


def test_a_shared_layer_stays_shared_and_an_offset_branch_stays_plain():
    shared = nn.Conv2d(2, 2, 3)
    model = deformify(nn.Sequential(shared, shared, nn.Conv2d(2, 2, 1)), "0")
    assert model[0] is model[1]
    assert len(deformable_layers(deformify(model, "*"))) == 2


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("conv*", "matches no plain Conv2d"), ("*", "'1' cannot be made deformable.*'reflect'")],
)
def test_an_error_lists_the_candidates_and_changes_nothing(pattern, cause):
    model = nn.Sequential(nn.Conv2d(2, 2, 3), nn.Conv2d(2, 2, 3, padding_mode="reflect"))
    with pytest.raises(ValueError, match=f"{cause}.*candidates are: '0'$"):
        deformify(model, pattern)
    assert not deformable_layers(model)


def test_offsets_get_their_own_learning_rate():
    model = deformify(nn.Sequential(nn.Conv2d(2, 2, 3), nn.Conv2d(2, 2, 3)), "1")
    others, offsets = torch.optim.SGD(parameter_groups(model, 0.01), lr=0.1).param_groups
    assert (others["lr"], len(others["params"]), offsets["lr"]) == (0.1, 4, 0.01)
    assert offsets["params"] == list(model[1].conv_offset.parameters())
    for rates, expected in (({"lr": 2}, [2, 0.2]), ({"lr": 2, "offset_lr": 0}, [2, 0])):
        groups = torch.optim.Adam(parameter_groups(model, **rates)).param_groups
        assert [group["lr"] for group in groups] == expected
    with pytest.raises(ValueError, match="needs lr"):
        parameter_groups(model)


@pytest.mark.parametrize("sampling_ratio", [2, -1])
@pytest.mark.parametrize("levels", [["0"], ["0", "1", "2"]])
def test_fresh_pyramid_pooling_is_torchvisions(levels, sampling_ratio):
    maps = {str(level): torch.randn(2, 3, 128 >> level, 160 >> level) for level in range(3)}
    starts, sizes = 300 * torch.rand(2, 40, 2) - 20, 400 * torch.rand(2, 40, 2) ** 2
    arguments = maps, list(torch.cat([starts, starts + sizes], dim=2)), 2 * [(512, 640)]
    plain = MultiScaleRoIAlign(levels, (3, 4), sampling_ratio)
    ours = MultiScaleDeformRoIPool(plain, channels=3)
    assert_close(ours(*arguments), plain(*arguments), rtol=0, atol=1e-4)


def pyramid_detector(kind=FasterRCNN):
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    return kind(backbone, 4, min_size=160, max_size=300, rpn_post_nms_top_n_test=40)


def test_a_detector_keeps_its_checkpoint_and_its_results_and_learns_offsets():
    plain, images = pyramid_detector().eval(), [torch.rand(3, 160, 200)]
    detector = with_random_offsets(deformify_pooling(pyramid_detector()))
    detector.load_state_dict(plain.state_dict())
    with torch.no_grad():
        assert_close(detector.eval()(images), plain(images), rtol=1e-4, atol=1e-3)

    target = {"boxes": torch.tensor([[20.0, 30, 120, 140]]), "labels": torch.tensor([1])}
    sum(detector.train()(images, [target]).values()).backward()
    assert [bool(parameter.grad.any()) for parameter in offset_parameters(detector)] == [True, True]


def test_a_backbones_checkpoint_leaves_the_poolings_offsets_alone():
    detector = with_random_offsets(deformify_pooling(pyramid_detector()))
    backbone = pyramid_detector().backbone.state_dict(prefix="backbone.")
    detector.load_state_dict(backbone, strict=False)
    assert all(parameter.all() for parameter in offset_parameters(detector))


def test_a_detector_with_pyramid_pooling_exports(tmp_path):
    detector = with_random_offsets(deformify_pooling(pyramid_detector()), 0.01)
    shapes, path = ([{1: "height", 2: "width"}],), tmp_path / "m.onnx"
    export(detector, ([torch.rand(3, 160, 200)],), path, dynamic_shapes=shapes, dynamo=False)
    assert plugin_nodes(path) == ["DeformRoIPool"] * 8


def test_a_pattern_without_a_pooling_lists_them():
    with pytest.raises(ValueError, match=r"'roi_heads\.box_roi_pool', 'roi_heads\.mask_roi_pool'"):
        deformify_pooling(pyramid_detector(MaskRCNN), "pool")
