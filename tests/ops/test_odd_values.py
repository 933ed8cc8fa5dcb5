"""Odd but legal input. The plugin and the PyTorch functions follow the same rules."""

import numpy as np
import pytest
import torch

import ortdeform_torch
from cases import Case, assert_close, changed, fused, simple_conv, simple_pooling
from ortdeform.operators import POOLINGS

NOT_A_PLACE = [np.nan, np.inf, -np.inf, 1e30, -3e9]
CONVOLUTIONS = {
    "dense": {},
    "depthwise": {"group": 6, "group_inputs": 1, "group_outputs": 1},
}


@pytest.fixture(params=CONVOLUTIONS)
def conv(request):
    return simple_conv(**CONVOLUTIONS[request.param])


@pytest.fixture(params=POOLINGS)
def pooling(request):
    return simple_pooling(request.param)


@pytest.mark.parametrize("value", NOT_A_PLACE)
def test_a_tap_at_no_place_adds_zero(run, conv, value):
    # Channel 2 is tap 1's y, and channel 9 is tap 4's x.
    odd = conv.with_inputs(offset=changed(conv.inputs["offset"], np.s_[:, [2, 9]], value))
    expected = conv.with_inputs(mask=changed(conv.inputs["mask"], np.s_[:, [1, 4]], 0)).eager()
    assert_close(run(odd), expected)

    x, weight, offset, bias, mask = map(torch.from_numpy, odd.inputs.values())
    eager = ortdeform_torch.deform_conv2d(x, offset, weight, bias, padding=1, mask=mask)
    assert_close(eager.numpy(), expected)


@pytest.mark.parametrize("value", [*NOT_A_PLACE, 20, -20])
def test_outside_taps_read_no_real_pixel(run, conv, value):
    x, offset = (np.full_like(conv.inputs[k], v) for k, v in [("X", np.nan), ("offset", value)])
    output = run(conv.with_inputs(X=x, offset=offset))
    assert_close(output, np.broadcast_to(conv.inputs["B"][:, None, None], output.shape), 0)


def test_a_nan_pixel_stays_local(run, conv):
    case = conv.with_inputs(X=changed(conv.inputs["X"], np.s_[0, 2, 0, 0], np.nan))
    expected = case.eager()
    assert 0 < np.isnan(expected).mean() < 0.2
    assert_close(run(case), expected)


@pytest.mark.parametrize("logit", [np.nan, np.inf, -np.inf, 1e30, -1e30, 88.0, -88.0, -30.0])
def test_a_fused_sigmoid_and_relu_treat_odd_values_as_the_plain_nodes_do(run, conv, logit):
    case = fused(conv.with_inputs(offset=np.zeros_like(conv.inputs["offset"])))
    case = case.with_inputs(offset=changed(case.inputs["offset"], np.s_[1, 22, 3, 4], logit))
    assert_close(run(case), case.eager())


def test_the_border_fades_to_zero(run):
    places = np.array([-1, -0.75, -0.5, 0.5, 2.5, 2.75, 3], np.float32)
    inputs = {
        "X": np.tile(np.float32([10, 20, 30]), (7, 1, 1, 1)),
        "W": np.ones((1, 1, 1, 1), np.float32),
        "offset": np.stack([0 * places, places], axis=1)[..., None, None],
    }
    output = run(Case("DeformConv", inputs, {"strides": [1, 3]}))
    assert output.flatten().tolist() == [0, 2.5, 5, 15, 15, 7.5, 0]


def test_an_empty_batch_gives_an_empty_output(run, conv):
    empty = conv.with_inputs(**{name: conv.inputs[name][:0] for name in ("X", "offset", "mask")})
    assert run(empty).shape == (0, *conv.eager().shape[1:])


@pytest.mark.parametrize("batch", [0, 2])
def test_no_rois_give_an_empty_output(run, pooling, batch):
    x, rois, offset = pooling.inputs.values()
    case = pooling.with_inputs(X=x[:batch], rois=rois[:0], offset=offset[:0])
    assert run(case).shape == case.eager().shape == (0, *pooling.eager().shape[1:])


@pytest.mark.parametrize("value", NOT_A_PLACE)
def test_a_bin_at_no_place_is_zero(run, pooling, value):
    offset = changed(pooling.inputs["offset"], np.s_[1, 0, 0, 1], value)
    case = pooling.with_inputs(offset=offset)
    expected = changed(pooling.eager(), np.s_[1, :, 0, 1], 0)
    assert_close(run(case), expected)
    assert_close(case.eager(), expected)


def test_outside_bins_read_no_real_pixel(run, pooling):
    x, _, offset = pooling.inputs.values()
    case = pooling.with_inputs(X=np.full_like(x, np.nan), offset=np.full_like(offset, -500))
    assert not run(case).any()
    assert not case.eager().any()


@pytest.mark.parametrize(
    ("column", "value"),
    [(0, -1), (0, -0.5), (0, -np.inf), (1, np.nan), (2, -np.inf), (3, np.inf), (4, np.nan)],
)
def test_padding_and_non_finite_rois_alone_give_zeros(run, pooling, column, value):
    case = pooling.with_inputs(rois=changed(pooling.inputs["rois"], (1, column), value))
    expected = changed(pooling.eager(), 1, 0)
    assert_close(run(case), expected)
    assert_close(case.eager(), expected)


def test_a_batch_index_is_truncated(run, pooling):
    case = pooling.with_inputs(rois=changed(pooling.inputs["rois"], (0, 0), 0.9))
    assert_close(run(case), pooling.eager())


@pytest.mark.parametrize("sampling_ratio", [0, 3])
@pytest.mark.parametrize(
    "box",
    [[3, 4, 3, 4], [8, 7, 2, 1], [8, 1, 2, 7], [-3e38, -3e38, 3e38, 3e38], [0, 0, 1e30, 1e30]],
)
def test_degenerate_boxes_follow_the_formula(run, pooling, box, sampling_ratio):
    case = pooling.with_inputs(rois=changed(pooling.inputs["rois"], 1, [1, *box]))
    if case.op_type == "DeformRoIPool":
        case = case.with_attributes(sampling_ratio=sampling_ratio)
    expected = case.eager()
    assert np.isfinite(expected).all()
    assert_close(run(case), expected)


@pytest.mark.parametrize("side", [100, 2**20])
def test_an_enormous_box_gives_the_right_mean(run, side):
    # Its samples fall on whole pixels, of which 12 x 14 are inside: the map and a rim around it.
    rois = np.float32([[0, -side / 2, -side / 2, side / 2, side / 2]])
    inputs = {"X": np.ones((1, 4, 10, 12), np.float32), "rois": rois, "offset": None}
    case = Case("DeformRoIPool", inputs, {"pooled_height": 1, "pooled_width": 1})
    np.testing.assert_allclose(run(case), 12 * 14 / side**2, rtol=1e-5)
    np.testing.assert_allclose(case.eager(), 12 * 14 / side**2, rtol=1e-5)
