"""The kernels without ONNX Runtime."""

import numpy as np
import pytest

from cases import RANDOM_CASES, simple_case, simple_conv
from ortdeform import _kernels
from ortdeform.operators import ALL_OPERATORS, OPERATORS


@pytest.mark.parametrize("outputs", [5, 500])
def test_packed_weights_never_stand_for_others(outputs):
    case, other = simple_conv(has_bias=False), simple_conv(has_bias=False, group_outputs=outputs)
    kernel = _kernels.DeformConv(case.attributes, [None, case.inputs["W"]])
    first = kernel(list(case.inputs.values()))
    with pytest.raises(ValueError, match="DeformConv: W is not the constant"):
        kernel(list(other.inputs.values()))
    np.testing.assert_array_equal(kernel(list(case.inputs.values())), first)


def test_the_fused_sigmoid_at_every_magnitude(run):
    sizes = np.float32([0, *np.geomspace(1e-6, 200, 2000), 3e38, np.inf])
    logits = np.concatenate([sizes, -sizes]).reshape(1, 1, 1, -1)
    ones = np.ones_like(logits)
    case = simple_conv().with_inputs(
        X=ones,
        W=ones[..., :1],
        offset=np.concatenate([0 * ones, 0 * ones, logits], 1),
        B=None,
        mask=None,
    )
    with np.errstate(over="ignore"):
        expected = 1 / (1 + np.exp(-logits.astype(np.float64)))
    actual = run(case.with_attributes(pads=None, mask_in_offset=1))
    np.testing.assert_allclose(actual, expected, rtol=4e-7, atol=1e-34)


@pytest.mark.parametrize("op_type", OPERATORS)
def test_the_table_agrees_with_the_kernel_and_the_standard_form(op_type):
    operator, case = OPERATORS[op_type], simple_case(op_type)
    assert operator.inputs == tuple(operator.standard_form.input) == tuple(case.inputs)
    kernel = getattr(_kernels, op_type)(case.attributes)
    shapes = {name: array.shape for name, array in case.given().items()}
    output = kernel(list(case.inputs.values()))
    assert list(output.shape) == operator.output_shape({**shapes, **case.attributes})
    for name, array in case.given().items():
        mistyped = array.astype(np.int64 if array.dtype.kind == "f" else np.float32)
        with pytest.raises(ValueError, match=f"{op_type}: {name} is {mistyped.dtype}, expected"):
            kernel(list(case.with_inputs(**{name: mistyped}).inputs.values()))


def test_the_table_has_each_kernel():
    classes = {name for name, value in vars(_kernels).items() if isinstance(value, type)}
    on_cuda = {name.removeprefix("Cuda") for name in classes if name.startswith("Cuda")}
    assert {name.removeprefix("Cuda") for name in classes} == ALL_OPERATORS.keys()
    assert on_cuda in (set(), OPERATORS.keys())
    assert OPERATORS.keys() == RANDOM_CASES.keys()
