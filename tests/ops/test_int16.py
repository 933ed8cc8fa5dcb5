"""The int16 arithmetic, on each instruction set that has it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from cases import Draw, run_in_session, simple_conv
from fused_cases import LAYERS, layer_case
from int16_reference import int16_convolution, int16_winograd, suits_winograd
from ortdeform import _kernels
from ortdeform.bench.errors import relative_error

WITH_INT16 = {"avx512vnni", "cascadelake", "avxvnni", "avx2", "sse4", "sse2"}


@pytest.fixture(params=[name for name in _kernels.instruction_sets() if name in WITH_INT16])
def run(request, monkeypatch):
    monkeypatch.setenv("ORTDEFORM_ISA", request.param)
    return lambda case: run_in_session(case.with_attributes(int16=1))


def wide(**fixed):
    conv = simple_conv(**{"group_inputs": 96, "group_outputs": 40, "constants": ("W",), **fixed})
    return replace(conv.with_inputs(B=None), op_type="FusedDeformConv")


def assert_agrees_with_the_reference(run, layer):
    is_plain = layer.case.op_type != "FusedDeformConv"
    if is_plain and suits_winograd(layer.conv):
        expected, most = layer.finish(int16_winograd(layer.conv)), 4e-4
    else:
        expected, most = (
            layer.finish(int16_convolution(layer.conv, 256 if is_plain else 64)),
            2.5e-4,
        )
    actual, rounding = run(layer.case), relative_error(expected, layer.eager())
    # The two round a few values the other way, as their samples differ in the last bit.
    assert relative_error(actual, expected) < 0.25 * rounding + 2e-6
    assert rounding < most


@pytest.mark.parametrize("seed", range(14))
@pytest.mark.parametrize("op_type", LAYERS)
def test_each_instruction_set_agrees_with_the_integer_reference(run, op_type, seed):
    assert_agrees_with_the_reference(run, layer_case(op_type, seed))


def winograd_layer(seed, **fixed):
    draw = Draw(seed)
    settings = {"group": 1, "kernel": [3, 3], "strides": [1, 1], "dilations": [1, 1]}
    widths = {"group_inputs": draw.int(64, 420), "group_outputs": draw.int(1, 150)}
    layer = layer_case("FusedConv", seed, **{**settings, **widths, **fixed})
    assert suits_winograd(layer.conv)
    return layer


@pytest.mark.parametrize("seed", range(8))
def test_and_with_that_of_winograds_form(run, seed):
    assert_agrees_with_the_reference(run, winograd_layer(seed))


def test_winograds_form_spreads_a_nan_no_further(run):
    case = winograd_layer(0, size=[9, 12]).case
    for place in np.ndindex(2, 2):
        x = case.inputs["X"].copy()
        x[0, 4, 4 + place[0], 4 + place[1]] = x[0, 4 + place[0], 4 + place[1], 0] = np.nan
        actual, exact = (compute(case.with_inputs(X=x)) for compute in (run, run_in_session))
        np.testing.assert_array_equal(np.isnan(actual), np.isnan(exact))


@pytest.mark.parametrize("isa", sorted(set(_kernels.instruction_sets()) - WITH_INT16))
def test_the_others_compute_in_float32(isa, monkeypatch):
    monkeypatch.setenv("ORTDEFORM_ISA", isa)
    np.testing.assert_array_equal(
        run_in_session(wide().with_attributes(int16=1)), run_in_session(wide())
    )


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("nonzero", [1, 2, 4, 5, 255, 256, 1024])
def test_no_sum_overflows(run, sign, nonzero):
    """Parallel samples and weights give the largest sums that there are."""
    x = np.float32(np.arange(1024) < nonzero)[None]
    case = layer_case("Linear", 0).case.with_attributes(transposed=1)
    actual = run(case.with_inputs(X=x, W=sign * x, B=None, residual=None))
    np.testing.assert_allclose(actual, sign * nonzero, rtol=3e-4)


@pytest.mark.parametrize("scale", [1e-30, 1e-15, 1e15, 1e30])
@pytest.mark.parametrize("name", ["X", "W"])
def test_the_error_does_not_depend_on_the_magnitude(run, name, scale):
    case = wide()
    case = case.with_inputs(**{name: np.float32(scale) * case.inputs[name]})
    assert 1e-5 < relative_error(run(case), run_in_session(case)) < 2.5e-4


@pytest.mark.parametrize("weights_make_up", [True, False])
def test_channels_whose_scales_differ_by_ten_thousand(run, weights_make_up):
    case, random = wide(), Draw(0).random
    inputs, outputs = (np.float32(1e4 ** random.integers(0, 2, (n, 1, 1))) for n in (96, 40))
    weights = case.inputs["W"] * outputs[..., None] / (inputs if weights_make_up else 1)
    case = case.with_inputs(X=case.inputs["X"] * inputs, W=weights)
    assert relative_error(run(case) / outputs, run_in_session(case) / outputs) < 2.5e-4


def test_pixels_whose_scales_differ(run):
    case, scales = layer_case("Linear", 0).case, np.float32(np.geomspace(1e-8, 1e8, 50))[:, None]
    x, weights = Draw(0).normal(50, 300), Draw(1).normal(300, 40)
    case = case.with_inputs(X=x * scales, W=weights, B=None, residual=None)
    assert relative_error(run(case.with_attributes(transposed=0)) / scales, x @ weights) < 2.5e-4


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_stays_local_and_visible(run, value):
    case = wide(size=[20, 20])
    clean, x, weights = run(case), case.inputs["X"].copy(), case.inputs["W"].copy()
    x[1, 2, 3, 4] = weights[5, 0, 0, 0] = value
    actual, is_reached = (
        run(case.with_inputs(X=x)),
        ~np.isfinite(run_in_session(case.with_inputs(X=x))),
    )
    assert 0 < is_reached.mean() < 0.1
    np.testing.assert_array_equal(actual, np.where(is_reached, np.nan, clean))

    actual = run(case.with_inputs(W=weights))
    assert np.isnan(actual[:, 5]).all()
    assert relative_error(*(np.delete(y, 5, axis=1) for y in (actual, clean))) < 4e-4


def test_zeros_stay_zeros(run):
    case = wide()
    case.inputs["X"][0], case.inputs["W"][3], case.inputs["W"][:, 7] = 0, 0, 0
    actual = run(case)
    assert not actual[0].any()
    assert not actual[:, 3].any()
    assert relative_error(actual, run_in_session(case)) < 2.5e-4


@pytest.mark.parametrize(
    "make", [*(partial(layer_case, name) for name in LAYERS[:2]), winograd_layer]
)
def test_neither_the_batch_nor_the_threads_change_a_result(run, make):
    case = make(5, batch=3, group=1, group_inputs=80, group_outputs=130).case
    case = case.with_inputs(residual=None).with_attributes(int16=1)
    case.inputs["X"][1] *= 1000
    kernel = getattr(_kernels, case.op_type)(case.attributes, [None, case.inputs["W"]])
    alone = [a if a is None or name in ("W", "B") else a[2:] for name, a in case.inputs.items()]
    np.testing.assert_array_equal(kernel([*case.inputs.values()], threads=5)[2:], kernel(alone))


def test_int8_takes_precedence_and_has_the_fusions(run):
    layer = layer_case("FusedDeformConv", 1, group=1, group_inputs=64, offset_group=1)
    sums = run_in_session(layer.conv.with_attributes(int8=1))
    assert relative_error(sums, layer.conv.eager()) > 1e-3
    assert relative_error(run(layer.case.with_attributes(int8=1)), layer.finish(sums)) < 1e-6
