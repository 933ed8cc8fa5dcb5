"""DeformAttention and DeformConvV3: Transformers' own forms, odd input, and refusals."""

import re

import numpy as np
import pytest
import torch

import ortdeform
from cases import (
    assert_close,
    changed,
    conv_v3_case,
    plain_attention_case,
    run_in_session,
    simple_case,
)
from graphs import run_stock
from ortdeform.operators import SAMPLE_SUMS
from ortdeform_torch import deform_attention, deform_conv_v3
from ortdeform_torch.operators.deform_conv_v3 import deform_conv_v3_node

ATTENTION, V3 = SAMPLE_SUMS
NOT_A_PLACE = [np.nan, np.inf, -np.inf, 1e30, -3e9]


def transformers_result(case):
    pytest.importorskip("transformers")
    from transformers.models.d_fine.modeling_d_fine import multi_scale_deformable_attention_v2
    from transformers.models.deformable_detr import modeling_deformable_detr as stacked

    x, shapes, locations, weights = map(torch.from_numpy, list(case.inputs.values())[:4])
    if locations.dim() == 6:
        layer = stacked.MultiScaleDeformableAttention()
        return layer(x, shapes, shapes.tolist(), None, locations, weights, 64).numpy()
    counts = case.inputs["points"]
    counts = (
        [locations.shape[3] // len(shapes)] * len(shapes) if counts is None else counts.tolist()
    )
    return multi_scale_deformable_attention_v2(
        x, shapes.tolist(), locations, weights, counts
    ).numpy()


@pytest.mark.parametrize("seed", range(100, 125))
def test_attention_matches_transformers(run, seed):
    case = plain_attention_case(seed)
    assert_close(run(case), transformers_result(case))


@pytest.mark.parametrize("seed", range(30))
def test_the_pytorch_convolution_matches_torchvisions_depthwise_one(seed):
    case = conv_v3_case(seed, softmax=0).with_attributes(softmax=None)
    tensors = [None if a is None else torch.from_numpy(a) for a in case.inputs.values()]
    assert_close(deform_conv_v3_node(*tensors, **case.attributes).numpy(), case.eager())


def test_dcnv4_packs_each_groups_weights_after_its_offsets(run):
    # Two groups of one channel, with one tap each: x, y, weight, x, y, weight, and two unused.
    x = np.arange(12, dtype=np.float32).reshape(1, 2, 3, 2)
    packed = np.tile(np.float32([1, 0, 10, 0, 1, 100, np.nan, np.nan]), (1, 2, 3, 1))
    case = simple_case(V3).with_inputs(X=x, offset=packed, mask=None)
    output = run(case.with_attributes(kernel_shape=[1, 1], pads=None, group=2))
    assert output[0, 0, 0].tolist() == [10 * x[0, 0, 1, 0], 100 * x[0, 1, 0, 1]]


def in_pytorch(case):
    x, *others = (torch.from_numpy(array) for array in case.given().values())
    if case.op_type == ATTENTION:
        return deform_attention(x, *others).numpy()
    return deform_conv_v3(x, *others, padding=1, groups=3).numpy()


@pytest.fixture(params=SAMPLE_SUMS)
def sums(request):
    """A case, and the names of its places and its weights."""
    names = ("locations", "weights") if request.param == ATTENTION else ("offset", "mask")
    return simple_case(request.param), *names


def with_odd_points(sums, value):
    """Every third point has one odd coordinate, and the same case with those points unweighted."""
    case, *names = sums
    places, weights = (case.inputs[name] for name in names)
    odd = changed(changed(places.flatten(), np.s_[::12], value), np.s_[7::12], value)
    kept = changed(weights.flatten(), np.s_[::3], 0)
    return (
        case.with_inputs(**{names[0]: odd.reshape(places.shape)}),
        case.with_inputs(**{names[1]: kept.reshape(weights.shape)}),
    )


@pytest.mark.parametrize("value", NOT_A_PLACE)
def test_a_point_at_no_place_adds_zero(run, sums, value):
    odd, expected = with_odd_points(sums, value)
    assert_close(run(odd), expected.eager())


@pytest.mark.parametrize("value", NOT_A_PLACE)
def test_so_it_does_in_pytorch_and_in_the_standard_form(sums, value):
    odd, expected = with_odd_points(sums, value)
    assert_close(in_pytorch(odd), expected.eager())
    assert_close(run_stock(ortdeform.optimize(odd.model()), odd.feed())[0], expected.eager())


@pytest.mark.parametrize("value", [*NOT_A_PLACE, 20, -20])
def test_outside_points_read_no_real_pixel(run, sums, value):
    case, places, _ = sums
    odd = {name: np.full_like(case.inputs[name], v) for name, v in [("X", np.nan), (places, value)]}
    assert not run(case.with_inputs(**odd)).any()


def test_a_nan_pixel_stays_local(run, sums):
    case = sums[0].with_inputs(X=changed(sums[0].inputs["X"], np.s_[0, 0, 0], np.nan))
    expected = case.eager()
    assert 0 < np.isnan(expected).mean() < 0.2
    assert_close(run(case), expected)


def test_levels_do_not_reach_into_one_another(run):
    case = simple_case(ATTENTION)
    x = changed(case.inputs["X"], np.s_[:, 20:], np.nan)
    case = case.with_inputs(X=x, locations=changed(case.inputs["locations"], np.s_[:, :, :, 1], 9))
    expected = case.eager()
    assert np.isfinite(expected).all()
    assert_close(run(case), expected)


def test_padding_hides_what_its_pixels_hold(run):
    case = simple_case(ATTENTION)
    padding = np.arange(52).reshape(2, 26) % 3 == 0
    expected = case.with_inputs(X=changed(case.inputs["X"], padding, 0)).eager()
    odd = case.with_inputs(X=changed(case.inputs["X"], padding, np.nan), padding=padding)
    assert_close(run(odd), expected)


@pytest.mark.parametrize("logit", [np.nan, np.inf, -np.inf, 1e30, -1e30, 90.0, -90.0])
def test_a_fused_softmax_treats_odd_logits_as_the_plain_node_does(run, sums, logit):
    case, places, weights = sums
    inside = np.full_like(case.inputs[places], 0.4)
    logits = changed(case.inputs[weights], np.s_[1, 2, 1, 1], logit)
    case = case.with_inputs(**{places: inside, weights: logits}).with_attributes(softmax=1)
    assert_close(run(case), case.eager())


def test_an_empty_batch_gives_an_empty_output(run, sums):
    case, *names = sums
    empty = case.with_inputs(**{name: case.inputs[name][:0] for name in ("X", *names)})
    assert run(empty).shape == in_pytorch(empty).shape == (0, *case.eager().shape[1:])


def test_no_queries_give_an_empty_output(run):
    case = simple_case(ATTENTION)
    empty = case.with_inputs(**{n: case.inputs[n][:, :0] for n in ("locations", "weights")})
    assert run(empty).shape == in_pytorch(empty).shape == (2, 0, 24)


def test_more_points_than_a_batch_holds(run):
    case = simple_case(ATTENTION)
    many = {n: np.repeat(case.inputs[n], 100, axis=4) for n in ("locations", "weights")}
    assert_close(run(case.with_inputs(**many)), 100 * case.eager(), 1e-2)


def with_tables(shapes, points):
    case = simple_case(ATTENTION)
    locations = case.inputs["locations"].reshape(2, 5, 3, 8, 2)
    return case.with_inputs(shapes=np.array(shapes), points=np.array(points), locations=locations)


BAD_TABLES = [
    ([[4, 5], [2, 4]], [4, 4]),
    ([[4, 5], [1, 3]], [4, 4]),
    ([[-4, -5], [2, 3]], [4, 4]),
    ([[13, 2], [0, 7]], [4, 4]),
    ([[2**32, 2**32], [13, 2]], [4, 4]),
    ([[4, 5], [2, 3]], [4, 5]),
    ([[4, 5], [2, 3]], [9, -1]),
    ([[4, 5], [2, 3]], [2**63 - 1, 9 - 2**63]),
]


@pytest.mark.parametrize(("shapes", "points"), BAD_TABLES)
def test_levels_that_do_not_fit_are_an_error(shapes, points):
    name, values = ("shapes", np.ravel(shapes).tolist()) if points == [4, 4] else ("points", points)
    case, good = with_tables(shapes, points), with_tables([[4, 5], [2, 3]], [4, 4])
    session = ortdeform.session(case.model())
    with pytest.raises(Exception, match=re.escape(f"{ATTENTION}: {name} holds {values}, expected")):
        session.run(None, case.feed())
    with pytest.raises(ValueError, match=f"{ATTENTION}: {name} .*, expected"):
        case.eager()
    assert_close(session.run(None, good.feed())[0], good.eager())


@pytest.mark.parametrize(("shapes", "points"), BAD_TABLES)
def test_levels_that_do_not_fit_have_no_place_on_cuda(run_cuda, shapes, points):
    assert np.isnan(run_cuda(with_tables(shapes, points))).all()


@pytest.mark.parametrize(
    ("op_type", "name", "shape", "message"),
    [
        (ATTENTION, "X", (2, 26, 24), "X has shape [2, 26, 24], expected [N, S, M, D]"),
        (ATTENTION, "shapes", (4,), "shapes has shape [4], expected [L, 2]"),
        (ATTENTION, "shapes", (0, 2), "the level count is 0, expected 1 to"),
        (ATTENTION, "locations", (2, 5, 24, 2), "locations has shape [2, 5, 24, 2], expected [N,"),
        (ATTENTION, "locations", (2, 5, 3, 1, 8, 2), "expected [2, 5, 3, 2, 8, 2]"),
        (ATTENTION, "locations", (2, 5, 3, 7, 2), "2 levels cannot share 7 points equally"),
        (ATTENTION, "weights", (2, 5, 3, 4, 2), "weights has shape [2, 5, 3, 4, 2], expected"),
        (ATTENTION, "points", (2,), "points is given, expected none where locations has a level"),
        (ATTENTION, "origins", (3, 2), "origins has shape [3, 2], expected one that broadcasts"),
        (ATTENTION, "padding", (1, 26), "padding has shape [1, 26], expected [2, 26]"),
        (V3, "X", (7, 9, 24), "X has shape [7, 9, 24], expected [N, H, W, C]"),
        (V3, "X", (2, 7, 9, 25), "group is 3, expected a divisor of X's 25 channels"),
        (V3, "offset", (2, 7, 8, 54), "offset has shape [2, 7, 8, 54], expected [2, 7, 9, 54]"),
        (V3, "mask", (2, 7, 9, 24), "mask has shape [2, 7, 9, 24], expected [2, 7, 9, 27]"),
        (V3, "mask", None, "offset has shape [2, 7, 9, 54], expected [2, 7, 9, 81]"),
    ],
)
def test_shapes(op_type, name, shape, message):
    dtype = {"shapes": np.int64, "points": np.int64, "padding": bool}.get(name, np.float32)
    case = simple_case(op_type).with_inputs(**{name: shape and np.zeros(shape, dtype)})
    with pytest.raises(Exception, match=f"{op_type}: .*{re.escape(message)}"):
        run_in_session(case)
    if name in ("X", "locations", "offset", "mask"):
        with pytest.raises(ValueError, match=f"{op_type}: .*, expected"):
            in_pytorch(case)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"kernel_shape": None}, "the attribute kernel_shape is missing"),
        ({"kernel_shape": [1, 1], "remove_center": 1}, "the tap count is 0, expected 1 to"),
        ({"kernel_shape": [300, 300]}, "the tap count is 90000, expected 1 to 65536"),
        ({"offset_scale": float("inf")}, "offset_scale is inf, expected a finite number"),
    ],
)
def test_attributes(attributes, message):
    with pytest.raises(Exception, match=re.escape(f"{V3}: {message}")):
        run_in_session(simple_case(V3).with_attributes(**attributes))
