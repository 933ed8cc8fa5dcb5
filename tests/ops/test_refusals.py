"""Input that does not fit gets an error naming the operator, the input, and what was expected."""

import re
from dataclasses import replace

import numpy as np
import pytest

import ortdeform
from cases import assert_close, run_in_session, simple_case
from ortdeform.operators import POOLINGS

CONV, ROI, PSROI = "DeformConv", "DeformRoIPool", "DeformPSRoIPool"


def refusal(op_type, message):
    return pytest.raises(Exception, match=re.escape(f"{op_type}: {message}"))


@pytest.mark.parametrize(
    ("op_type", "name", "shape", "message"),
    [
        (CONV, "X", (6, 7, 9), "X has shape [6, 7, 9], expected [N, C, H, W]"),
        (CONV, "X", (2, 4, 7, 9), "X has 4 channels, expected 6 for W of shape [5, 6, 3, 3]"),
        (CONV, "X", (2, 6, 0, 9), "X's height is 0, expected 1 to"),
        (CONV, "W", (5, 6, 3), "W has shape [5, 6, 3], expected [M, C/group, kH, kW]"),
        (CONV, "W", (5, 6, 0, 3), "W's height is 0"),
        (CONV, "W", (5, 6, 11, 3), "X's height is 9 with its pads, expected at least the dilated"),
        (CONV, "offset", (2, 18, 8, 9), "offset has shape [2, 18, 8, 9], expected [2, 18, 7, 9]"),
        (CONV, "offset", (1, 18, 7, 9), "offset has shape [1, 18, 7, 9], expected [2, 18, 7, 9]"),
        (CONV, "B", (6,), "B has shape [6], expected [5]"),
        (CONV, "mask", (2, 18, 7, 9), "mask has shape [2, 18, 7, 9], expected [2, 9, 7, 9]"),
        (ROI, "X", (8, 10, 12), "X has shape [8, 10, 12], expected [N, C, H, W]"),
        (ROI, "rois", (3, 4), "rois has shape [3, 4], expected [R, 5]"),
        (ROI, "offset", (2, 2, 2, 2), "offset has shape [2, 2, 2, 2], expected [3, 2, 2, 2]"),
        (PSROI, "X", (2, 9, 10, 12), "X has shape [2, 9, 10, 12], expected [2, 8, 10, 12]"),
        (PSROI, "rois", (5,), "rois has shape [5], expected [R, 5]"),
        (PSROI, "offset", (3, 6, 2, 2), "offset has 6 channels, expected twice a divisor of"),
        (PSROI, "offset", (3, 0, 2, 2), "offset has 0 channels"),
        (PSROI, "offset", (3, 2, 3, 3), "offset has shape [3, 2, 3, 3], expected [3, 2, 2, 2]"),
    ],
)
def test_shapes(op_type, name, shape, message):
    case = simple_case(op_type).with_inputs(**{name: np.zeros(shape, np.float32)})
    with refusal(op_type, message):
        run_in_session(case)
    if op_type in POOLINGS:
        with pytest.raises(ValueError, match=f"{op_type}: .* has .*, expected"):
            case.eager()


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        (CONV, {"strides": [0, 1]}, "strides[0] is 0, expected 1 to 65536"),
        (CONV, {"strides": [1]}, "strides is [1], expected 2 values"),
        (CONV, {"strides": 2}, "strides is an int, expected a list of ints"),
        (CONV, {"strides": [1.0, 1.0]}, "strides is of another type, expected a list of ints"),
        (CONV, {"dilations": [1, -1]}, "dilations[1] is -1"),
        (CONV, {"pads": [1, 1, 1, 2**40]}, "pads[3] is 1099511627776, expected 0 to 65536"),
        (CONV, {"kernel_shape": [5, 5]}, "kernel_shape is [5, 5], expected W's [3, 3]"),
        (CONV, {"group": 2}, "group is 2, expected a divisor of W's 5 output channels"),
        (CONV, {"group": "two"}, "group is of another type, expected an int"),
        (CONV, {"offset_group": 4}, "offset_group is 4, expected a divisor of the 6 input"),
        (CONV, {"relu": 2}, "relu is 2, expected 0 to 1"),
        (CONV, {"mask_in_offset": 1}, "mask is given, expected none with mask_in_offset"),
        (ROI, {"pooled_height": None}, "the attribute pooled_height is missing"),
        (ROI, {"pooled_width": 0}, "pooled_width is 0, expected 1 to 1024"),
        (ROI, {"sampling_ratio": 10**6}, "sampling_ratio is 1000000, expected -1 to 256"),
        (ROI, {"sampling_ratio": 2.0}, "sampling_ratio is a float, expected an int"),
        (ROI, {"spatial_scale": 2}, "spatial_scale is an int, expected a float"),
        (ROI, {"gamma": float("nan")}, "gamma is nan, expected a finite number"),
        (PSROI, {"output_dim": None}, "the attribute output_dim is missing"),
        (PSROI, {"sample_per_part": 0}, "sample_per_part is 0, expected 1 to 256"),
    ],
)
def test_attributes(op_type, attributes, message):
    with refusal(op_type, message):
        run_in_session(simple_case(op_type).with_attributes(**attributes))


@pytest.mark.parametrize(
    ("dtype", "message"),
    [
        (np.float16, "offset is float16, expected float32 like X"),
        (np.float64, "offset is float64, expected float32 or float16"),
        (np.int64, "offset is int64, expected float32 or float16"),
    ],
)
@pytest.mark.parametrize("op_type", [CONV, ROI, PSROI])
def test_types(op_type, dtype, message):
    case = simple_case(op_type)
    with refusal(op_type, message):
        run_in_session(case.with_inputs(offset=case.inputs["offset"].astype(dtype)))


def test_bad_constant_weights_are_refused_when_the_session_opens():
    case = replace(simple_case(CONV), constants=("W",)).with_attributes(group=2)
    with refusal(CONV, "group is 2"):
        ortdeform.session(case.model())


@pytest.mark.parametrize("index", [2, 1e6, np.inf, np.nan])
@pytest.mark.parametrize("op_type", POOLINGS)
def test_a_batch_index_past_the_batch(op_type, index):
    case = simple_case(op_type)
    rois = case.inputs["rois"].copy()
    rois[1, 0] = index
    session = ortdeform.session(case.model())
    message = f"rois[1] has batch index {index:g}, expected less than 2"
    with refusal(op_type, message):
        session.run(None, case.with_inputs(rois=rois).feed())
    with refusal(op_type, message):
        case.with_inputs(rois=rois).eager()
    assert_close(session.run(None, case.feed())[0], case.eager())


def test_an_instruction_set_that_is_not_there(monkeypatch):
    monkeypatch.setenv("ORTDEFORM_ISA", "mmx")
    with refusal(CONV, "ORTDEFORM_ISA is 'mmx', expected one that this processor has"):
        run_in_session(simple_case(CONV))
