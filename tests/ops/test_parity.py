"""Every back end against PyTorch eager, which shares no code with them."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ortdeform
from cases import RANDOM_CASES, assert_close, conv_case, fused, simple_case, simple_conv
from ortdeform import _kernels


@functools.cache
def case_and_eager(op_type, seed):
    case = RANDOM_CASES[op_type](seed)
    return case, case.eager()


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("op_type", RANDOM_CASES)
def test_random_nodes_match_eager(run, op_type, seed):
    case, expected = case_and_eager(op_type, seed)
    assert_close(run(case), expected)


@pytest.mark.parametrize("seed", range(20))
def test_fused_nodes_match_eager(run, seed):
    case = fused(conv_case(seed))
    assert_close(run(case), case.eager())


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"group": 2, "group_inputs": 3, "offset_group": 3}, id="groups straddle"),
        pytest.param({"group_inputs": 6, "offset_group": 6}, id="one channel to an offset group"),
        pytest.param({"group": 9, "group_inputs": 1, "group_outputs": 3}, id="depth multiplier"),
        pytest.param({"group": 6, "group_inputs": 4, "group_outputs": 4, "offset_group": 4}),
        pytest.param({"group": 20, "group_inputs": 1, "group_outputs": 1, "offset_group": 20}),
        pytest.param({"group_inputs": 300, "group_outputs": 200, "batch": 1}, id="many panels"),
        pytest.param({"kernel": [7, 7], "pads": [3] * 4}, id="7 x 7"),
        pytest.param({"size": [1, 1]}, id="one pixel"),
        pytest.param({"size": [150, 170], "group_inputs": 16, "batch": 5}, id="several passes"),
    ],
)
def test_convolutions_that_chance_may_miss(run, settings):
    case = simple_conv(**settings)
    assert_close(run(case), case.eager())


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("op_type", RANDOM_CASES)
def test_float16_is_computed_in_float32(run_cpu, op_type, seed):
    case = RANDOM_CASES[op_type](seed).astype(np.float16)
    actual = run_cpu(case)
    assert actual.dtype == np.float16
    np.testing.assert_allclose(actual, case.astype(np.float32).eager(), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("op_type", RANDOM_CASES)
def test_results_do_not_depend_on_the_thread_count(isa, op_type):
    for seed in range(12):
        case, expected = case_and_eager(op_type, seed)
        kernel, inputs = getattr(_kernels, op_type)(case.attributes), list(case.inputs.values())
        serial = kernel(inputs, threads=1)
        assert_close(serial, expected)
        for threads in (2, 3, 7, 16, 64):
            np.testing.assert_array_equal(kernel(inputs, threads=threads), serial)


def test_omitted_attributes_have_their_defaults(run):
    case = simple_conv(pads=[0] * 4)
    bare = case.with_attributes(**dict.fromkeys(case.attributes))
    assert_close(run(bare), case.eager())


@pytest.mark.parametrize("op_type", RANDOM_CASES)
def test_many_threads_share_one_session(op_type):
    case = simple_case(op_type)
    session = ortdeform.session(case.model())
    cases = [case.with_inputs(X=case.inputs["X"] + shift) for shift in range(32)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda each: session.run(None, each.feed())[0], cases))
    for each, result in zip(cases, results, strict=True):
        assert_close(result, each.eager())


def test_a_weight_that_is_also_an_input_can_be_overridden():
    case = conv_case(1, constants=("W",))
    model = case.model()
    model.graph.input.append(conv_case(1, constants=()).model().graph.input[1])
    session = ortdeform.session(model)
    assert_close(session.run(None, case.feed())[0], case.eager())
    other = case.with_inputs(W=-case.inputs["W"])
    assert_close(session.run(None, {**case.feed(), "W": other.inputs["W"]})[0], other.eager())
