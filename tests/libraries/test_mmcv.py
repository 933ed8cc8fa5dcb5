"""mmcv's real layers. `make test-libraries` runs this in an environment of its own."""

import itertools
from unittest import mock

import onnx
import pytest
import torch
from mmcv import ops
from mmcv.ops.multi_scale_deform_attn import (
    MultiScaleDeformableAttnFunction,
    multi_scale_deformable_attn_pytorch,
)
from mmdetection_models import by_roi_align
from torch import nn

import ortdeform
import ortdeform_torch
from cases import assert_close, plain_attention_case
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


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize(("aligned", "ratio"), [(True, 0), (False, 0), (False, 2)])
def test_roi_align(aligned, ratio, dynamo, tmp_path):
    model, path = ops.RoIAlign((2, 3), 0.8, ratio, aligned=aligned), tmp_path / "model.onnx"
    examples = [AllOperators.example(2, count=count) for count in (3, 7)]
    examples[1][1][0, 3:] = examples[1][1][0, 1:3] + 0.3  # Less than a pixel.
    axes = {"rois": {0: "count"}}
    report = assert_exports(model, examples, path, dynamo=dynamo, dynamic_axes=axes)
    assert plugin_nodes(path) == ["DeformRoIPool"]
    assert list(report.references.values()) == OWN_KERNEL


def test_roi_align_by_the_maximum_is_refused(tmp_path):
    with pytest.raises(ValueError, match="pool_mode is 'max'"):
        ortdeform_torch.export(
            ops.RoIAlign(2, pool_mode="max"), AllOperators.example(), tmp_path / "m"
        )


def candidates(count):
    corners = 100 * torch.rand(count, 2)
    boxes = torch.cat([corners, corners + 20 + 30 * torch.rand(count, 2)], dim=1)
    return boxes, torch.randperm(count) / count, torch.randint(4, (count,))


SUPPRESSIONS = {
    "nms": lambda boxes, scores, labels: ops.nms(boxes, scores, 0.3),
    "its options": lambda boxes, scores, labels: ops.nms(boxes, scores, 0.3, 1, 0.4, 9),
    "batched": lambda *tensors: ops.batched_nms(*tensors, {"iou_threshold": 0.3}),
    "class by class": lambda *x: ops.batched_nms(*x, {"iou_threshold": 0.3, "split_thr": 40}),
}


@pytest.mark.parametrize("name", SUPPRESSIONS)
def test_suppression(name, tmp_path):
    def suppress(boxes, scores, labels):
        rows, kept = SUPPRESSIONS[name](boxes, scores, labels)
        return rows, labels[kept]

    examples, names = [candidates(count) for count in (60, 7, 300)], ["b", "s", "l"]
    options = {"input_names": names, "dynamic_axes": {name: {0: "count"} for name in names}}
    report = assert_exports(Function(suppress), examples, tmp_path / "model.onnx", **options)
    assert list(report.references.values()) == OWN_KERNEL


@pytest.mark.parametrize("seed", range(40))
def test_attention_matches_its_pytorch_form(run, seed):
    cases = map(plain_attention_case, itertools.count(100 * seed))
    case = next(case for case in cases if case.inputs["locations"].ndim == 6)
    expected = multi_scale_deformable_attn_pytorch(*map(torch.from_numpy, case.given().values()))
    assert_close(run(case), expected.numpy())


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = ops.MultiScaleDeformableAttention(24, 3, num_levels=2, batch_first=True)
        for linear in (self.layer.sampling_offsets, self.layer.attention_weights):
            nn.init.normal_(linear.weight, std=0.2)

    def forward(self, x, boxes):
        return self.layer(x, reference_points=boxes, spatial_shapes=torch.tensor([[4, 5], [2, 3]]))


@pytest.mark.parametrize("on_a_gpu", [False, True])
def test_its_attention_layer(on_a_gpu, tmp_path):
    model, args = Attending().eval(), (torch.randn(2, 26, 24), torch.rand(2, 26, 2, 4))

    def compiled(value, shapes, *others):
        starts = torch.tensor([0, 20])
        return MultiScaleDeformableAttnFunction.apply(value, shapes, starts, *others, 64)

    form = compiled if on_a_gpu else multi_scale_deformable_attn_pytorch
    with mock.patch("mmcv.ops.multi_scale_deform_attn.multi_scale_deformable_attn_pytorch", form):
        ortdeform_torch.export(model, args, path := tmp_path / "model.onnx")
    assert plugin_nodes(path) == ["DeformAttention"]
    session = ortdeform.session(path)
    feed = {entry.name: x.numpy() for entry, x in zip(session.get_inputs(), args, strict=True)}
    assert_close(session.run(None, feed)[0], model(*args).detach().numpy())
