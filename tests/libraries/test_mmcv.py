"""The real mmcv and mmdetection. `make test-libraries` runs this in an environment of its own."""

from pathlib import Path
from unittest import mock

import mmcv
import onnx
import pytest
import torch
from mmcv import ops
from mmengine import Config
from torch import nn

import ortdeform
import ortdeform_torch
from cases import assert_close
from graphs import plugin_nodes, run_stock
from networks import AllOperators, Function, assert_exports, with_random_offsets

WINDOW = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2, "deform_groups": 4}
OWN_KERNEL = ["its own kernel"]


class Fed(nn.Module):
    """A layer whose offsets and mask come from beside it."""

    def __init__(self, layer, modulated):
        super().__init__()
        self.layer, self.modulated = layer, modulated
        self.offset = nn.Conv2d(8, 4 * 18, (3, 2), layer.stride, layer.padding, layer.dilation)

    def forward(self, x):
        offset, mask = self.offset(x).split([48, 24], dim=1)
        return self.layer(x, offset, mask) if self.modulated else self.layer(x, offset.contiguous())


class Aligned(ops.ModulatedDeformConv2dPack):
    """As EDVR and BasicVSR++ do, it has a `forward` of its own, which calls the function."""

    def forward(self, x):
        offset, logits = self.conv_offset(x.flip(3)).split([18, 9], dim=1)
        tensors = x, 3 * offset.tanh(), logits.sigmoid(), self.weight, self.bias
        return ops.modulated_deform_conv2d(*tensors, 1, 1, 1, 1, 1)


class DyHeadLevel(nn.Module):
    """Offsets made at the input's size serve a convolution of stride 2."""

    def __init__(self):
        super().__init__()
        self.offset = nn.Conv2d(8, 27, 3, padding=1)
        self.conv = ops.ModulatedDeformConv2d(8, 6, 3, stride=2, padding=1)

    def forward(self, x):
        branch = self.offset(x)
        return self.conv(x, branch[:, :18], branch[:, 18:].sigmoid())


CONVOLUTIONS = {
    "v1": lambda: Fed(ops.DeformConv2d(8, 6, (3, 2), **WINDOW), modulated=False),
    "v2": lambda: Fed(ops.ModulatedDeformConv2d(8, 6, (3, 2), **WINDOW), modulated=True),
    "v1 pack": lambda: ops.DeformConv2dPack(8, 6, (3, 2), **WINDOW),
    "v2 pack": lambda: ops.ModulatedDeformConv2dPack(8, 6, (3, 2), **WINDOW, bias=False),
    "subclass": lambda: Aligned(8, 6, 3, padding=1),
    "oversized offsets": DyHeadLevel,
}
FREE_SIZES = {"x": {0: "batch", 2: "height", 3: "width"}}


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(name, dynamo, tmp_path):
    model, path = with_random_offsets(CONVOLUTIONS[name]()), tmp_path / "model.onnx"
    examples = [(torch.randn(2, 8, 11, 12),), (torch.randn(3, 8, 16, 9),)]
    report = assert_exports(model, examples, path, dynamo=dynamo, dynamic_axes=FREE_SIZES)
    assert plugin_nodes(path) == ["DeformConv"]
    assert list(report.references.values()) == OWN_KERNEL


def test_the_function_with_its_defaults(tmp_path):
    example = torch.randn(1, 2, 5, 5), torch.randn(1, 8, 4, 4), torch.randn(3, 2, 2, 2)
    report = assert_exports(Function(ops.deform_conv2d), [example], tmp_path / "model.onnx")
    assert list(report.references.values()) == OWN_KERNEL


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_the_nodes_that_mmcv_itself_exports(name, tmp_path):
    model, path = with_random_offsets(CONVOLUTIONS[name]()), tmp_path / "mmcv.onnx"
    options = {"opset_version": 11, "input_names": ["x"], "dynamic_axes": FREE_SIZES}
    torch.onnx.export(model, (torch.randn(2, 8, 11, 12),), path, dynamo=False, **options)
    assert [node.domain for node in onnx.load(path).graph.node].count("mmcv") == 1

    x = torch.randn(3, 8, 16, 9)
    expected, feed = model(x).detach().numpy(), {"x": x.numpy()}
    assert_close(ortdeform.session(path).run(None, feed)[0], expected)
    assert_close(run_stock(ortdeform.optimize(path, standard=True), feed)[0], expected)


@pytest.mark.parametrize("modulated", [False, True])
def test_our_layer_loads_a_packs_checkpoint(modulated):
    pack = with_random_offsets(CONVOLUTIONS["v2 pack" if modulated else "v1 pack"]())
    window = {key: value for key, value in WINDOW.items() if key != "deform_groups"}
    ours = ortdeform_torch.DeformConv2d(
        8, 6, (3, 2), **window, bias=False, offset_groups=4, modulated=modulated
    )
    ours.load_state_dict(pack.state_dict())
    x = torch.randn(2, 8, 11, 12)
    torch.testing.assert_close(ours(x), pack(x))


def by_roi_align(x, rois, offset, size, scale, ratio, gamma):
    """mmcv has no CPU kernel for this pooling, but each moved bin is a bin of its RoIAlign."""
    output = x.new_empty(len(rois), x.shape[1], *size)
    sides = rois[:, 3:] - rois[:, 1:3]
    for p in range(size[0]):
        for q in range(size[1]):
            moved = rois.clone()
            if offset is not None:
                moved[:, 1:] += (gamma * sides * offset[:, :, p, q]).repeat(1, 2)
            output[:, :, p, q] = ops.roi_align(x, moved, size, scale, ratio)[:, :, p, q]
    return output


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize(
    "layer", ["DeformRoIPool", "DeformRoIPoolPack", "ModulatedDeformRoIPoolPack"]
)
def test_poolings(layer, dynamo, tmp_path):
    widths = (3, 16) if layer.endswith("Pack") else ()
    model = getattr(ops, layer)((2, 3), *widths, spatial_scale=0.8, sampling_ratio=2, gamma=0.2)
    with_random_offsets(model, deviation=0.5)
    path, axes = tmp_path / "model.onnx", {"rois": {0: "count"}}
    report = ortdeform_torch.export(
        model, AllOperators.example(2), path, dynamo=dynamo, dynamic_axes=axes
    )
    assert plugin_nodes(path) == ["DeformRoIPool"] * (2 if widths else 1)
    (reference,) = report.references.values()
    assert reference.startswith("ortdeform's PyTorch operator")

    x, rois = AllOperators.example(2, count=7)
    (actual,) = ortdeform.session(path).run(None, {"input": x.numpy(), "rois": rois.numpy()})
    with mock.patch.dict(ops.DeformRoIPool.forward.__globals__, deform_roi_pool=by_roi_align):
        assert_close(actual, model(x, rois).detach().numpy())


def test_mmdetections_atss_with_dyhead(tmp_path):
    with mock.patch.object(mmcv, "__version__", "2.1.0"):  # It refuses 2.2.0 by number alone.
        import mmdet
    from mmdet.registry import MODELS
    from mmdet.utils import register_all_modules

    register_all_modules()
    configs = Path(mmdet.__file__).parent / ".mim" / "configs"
    config = Config.fromfile(configs / "dyhead" / "atss_r50_fpn_dyhead_1x_coco.py")
    detector = with_random_offsets(MODELS.build(config.model), deviation=0.02).eval()

    path, axes = tmp_path / "dyhead.onnx", {"inputs": {2: "height", 3: "width"}}
    examples = [(torch.randn(1, 3, 160, 288),), (torch.randn(1, 3, 288, 192),)]
    options = {"dynamic_axes": axes, "check_args": examples[1:], "dynamo": False}
    report = assert_exports(detector, examples, path, **options)
    assert plugin_nodes(path) == ["DeformConv"] * 78
    assert list(report.references.values()) == OWN_KERNEL
