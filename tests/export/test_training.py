"""The three modules learn their offsets by backpropagation alone."""

import json
import subprocess
import sys
from itertools import islice

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from graphs import plugin_nodes
from networks import with_random_offsets
from ortdeform_torch import (
    DeformConv2d,
    DeformPSRoIPool,
    DeformRoIPool,
    export,
    offset_parameters,
    with_mask_scale,
)
from ortdeform_torch.demo.detector import Design, build_detector
from ortdeform_torch.demo.evaluate import unseen_scenes
from ortdeform_torch.demo.muon import Muon
from ortdeform_torch.demo.runs import VARIANTS, Runs
from ortdeform_torch.demo.spacing import PLACES, mean_spacings, places_of, spacing_of
from ortdeform_torch.demo.train import batches, train

SHIFT_X, SHIFT_Y = 2, -1
ROI_SIDE = 10
ROIS = torch.tensor([[0.0, x, y, x + ROI_SIDE, y + ROI_SIDE] for x in (6, 11) for y in (5, 12)])


@pytest.mark.parametrize(
    ("make", "arguments", "expected"),
    [
        (lambda: DeformConv2d(8, 16, 3), (), torch.tensor([SHIFT_Y, SHIFT_X]).repeat(9)),
        (
            lambda: DeformRoIPool(8, 2, gamma=1 / ROI_SIDE),
            (ROIS,),
            torch.tensor([SHIFT_X, SHIFT_Y]).repeat_interleave(4),
        ),
        (
            lambda: DeformPSRoIPool(2, 2, gamma=1 / (ROI_SIDE + 1)),
            (ROIS,),
            torch.tensor([SHIFT_X, SHIFT_Y]).repeat_interleave(4),
        ),
    ],
    ids=["convolution", "RoI pooling", "PS RoI pooling"],
)
def test_gradient_descent_recovers_a_known_shift(make, arguments, expected):
    smooth = F.interpolate(torch.randn(1, 8, 4, 4), size=28, mode="bicubic")
    x = F.pad(smooth[..., 3:-3, 3:-3], (3, 3, 3, 3))  # So that rolling it loses nothing.
    layer = make().requires_grad_(False)
    target = layer(x.roll((-SHIFT_Y, -SHIFT_X), dims=(2, 3)), *arguments)

    _, bias = offset_parameters(layer)
    optimizer = torch.optim.Adam([bias.requires_grad_()], lr=0.1, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 300)
    for _ in range(300):
        optimizer.zero_grad()
        F.mse_loss(layer(x, *arguments), target).backward()
        optimizer.step()
        schedule.step()
    assert_close(bias.detach(), expected.float(), rtol=0, atol=0.05)


@pytest.mark.parametrize("name", ["deform_conv", "modulated_deform_conv"])
def test_mmcvs_gradients(test_data, name):
    vectors = json.loads((test_data / "mmcv_vectors.json").read_text())[name]
    padding, modulated = vectors["attributes"]["padding"], "mask" in vectors["derived"]
    layer = DeformConv2d(1, 1, 2, padding=padding, bias=False, modulated=modulated)
    checkpoint = {key: torch.tensor(values) for key, values in vectors["state_dict"].items()}
    layer.load_state_dict(with_mask_scale(checkpoint, layer, 1))

    def drop_taps_at_minus_one(module, args, branch):
        """There mmcv's offset gradient is 0, and torchvision's is one-sided."""
        rows, columns = (torch.arange(size) for size in branch.shape[2:])
        kept = torch.ones_like(branch)
        for tap in range(4):
            y = rows[:, None] - padding[0] + tap // 2 + branch[0, 2 * tap]
            x = columns - padding[1] + tap % 2 + branch[0, 2 * tap + 1]
            kept[0, 2 * tap : 2 * tap + 2] = (y != -1) & (x != -1)
        branch.register_hook(lambda gradient: gradient * kept)

    layer.conv_offset.register_forward_hook(drop_taps_at_minus_one)
    x = torch.tensor(vectors["input"], requires_grad=True)
    layer(x).sum().backward()
    actual = {"input": x.grad, **{key: p.grad for key, p in layer.named_parameters()}}
    expected = {key: torch.tensor(value) for key, value in vectors["gradients"].items()}
    assert_close(actual, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("make", "arguments"),
    [
        (lambda: DeformConv2d(8, 4, 3, modulated=True), ()),
        (lambda: DeformRoIPool(8, 2), (ROIS,)),
        (lambda: DeformPSRoIPool(2, 2), (ROIS,)),
    ],
)
def test_autocast(make, arguments, dtype):
    model = with_random_offsets(make(), 0.02)
    x = torch.randn(1, 8, 28, 28).to(dtype).requires_grad_()
    with torch.autocast("cpu", dtype):
        output = model(x, *arguments)
    output.float().square().sum().backward()
    assert_close(output.float(), model(x.float(), *arguments), rtol=0.02, atol=0.02)
    for tensor in (x, *model.parameters()):
        assert tensor.grad.isfinite().all()
        assert tensor.grad.any()


@pytest.mark.slow
def test_r_fcn_trains_exports_and_matches_eager(tmp_path):
    detector = train(Design("r-fcn"), islice(batches(0), 20), steps=20, seed=0)
    assert all(parameter.any() for parameter in offset_parameters(detector))
    first, second = (scene.image for scene in unseen_scenes(2))
    detector.roi_heads.score_thresh = 0.0  # After so few steps it is sure of nothing.
    assert len(detector.eval()([first])[0]["boxes"]) > 0
    options = {"dynamic_shapes": ([{1: "height", 2: "width"}],), "dynamo": False}
    export(detector, ([first],), tmp_path / "m.onnx", check_args=[([second],)], **options)
    assert plugin_nodes(tmp_path / "m.onnx") == 2 * ["DeformConv"] + 4 * ["DeformPSRoIPool"]


@pytest.mark.parametrize("head", ["faster-rcnn", "r-fcn"])
def test_a_continuation_starts_as_its_plain_detector(head):
    plain = build_detector(Design(head).plain(), 192).eval()
    continued = train(Design(head), [], 1, seed=1, start=plain.state_dict()).eval()
    images = list(next(batches(0)).images[:1] / 255)
    with torch.no_grad():
        (expected,), (actual,) = plain(images), continued(images)
    assert len(expected["scores"]) > 0
    assert_close(actual["scores"], expected["scores"])


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_muon_steps_as_pytorchs_own_does(shape):
    ours, theirs = (torch.ones(shape, requires_grad=True) for _ in range(2))
    settings = {"weight_decay": 0.1, "momentum": 0.9, "adjust_lr_fn": "match_rms_adamw"}
    optimizers = Muon([{"params": [ours], "lr": 1}], 0.1), torch.optim.Muon([theirs], 1, **settings)
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape)
        for optimizer in optimizers:
            optimizer.step()
    assert_close(ours, theirs, rtol=0, atol=0.03)  # PyTorch's is in bfloat16.


def test_the_spacing_of_a_moved_filter_and_of_a_stretched_one():
    taps = torch.cartesian_prod(torch.arange(3.0), torch.arange(3.0))
    offsets = [torch.full_like(taps, 5), 2 * taps, taps * torch.tensor([0, 1])]
    spacings = spacing_of(torch.stack(offsets, -1).view(18, 1, 3))
    assert_close(spacings, torch.tensor([[1, 3, 1.5]]))


def test_each_place_has_its_own_spacing():
    boxes = torch.tensor([[0.0, 0, 16, 24], [16, 0, 56, 40], [0, 40, 104, 144]])
    places = places_of(boxes, 20, 16)
    assert PLACES == ("small", "medium", "large", "background")
    assert places.flatten().bincount().tolist() == [2 * 3, 5 * 5, 13 * 13, 320 - 200]
    fresh = mean_spacings(build_detector(Design()).eval(), unseen_scenes(2))
    assert fresh == 2 * [dict.fromkeys(PLACES, 1.0)]


@pytest.mark.slow
def test_the_ablation_reports_each_variant_and_resumes(tmp_path):
    script = [sys.executable, "-m", "ortdeform_torch.demo.ablation", tmp_path]
    options = ["--steps", "2", "--more-steps", "1", "--seeds", "1", "--test-scenes", "2"]
    runs, variant = Runs(tmp_path, 2, 1), VARIANTS["R-FCN, plain"]
    finished = runs.weights_of(variant, 0)
    torch.save(train(variant.design, islice(batches(7), 2), 2, seed=7).state_dict(), finished)
    weights = finished.read_bytes()
    table = subprocess.check_output([*script, *options], text=True)
    assert all(f"| {name} " in table for name in VARIANTS)
    assert "| background " in table
    assert finished.read_bytes() == weights
    assert len(list(tmp_path.glob("*.pt"))) == 2 + len(VARIANTS)
