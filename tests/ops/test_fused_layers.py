"""The operators that only the CPU has, in float32: their kernels and their standard forms."""

import numpy as np
import onnx
import pytest
import torch
import torchvision

import ortdeform
from cases import assert_close, run_in_session
from fused_cases import ACTIVATIONS, LAYERS, layer_case, roi_align_case
from graphs import op_types, plugin_nodes, run_stock
from ortdeform.graph import for_anywhere, rewrite
from ortdeform.operators import CPU_OPERATORS
from ortdeform.storage.models import load_model, to_proto


@pytest.mark.parametrize("seed", range(14))
@pytest.mark.parametrize("op_type", LAYERS)
def test_parity(run_cpu, op_type, seed):
    layer = layer_case(op_type, seed, constants=("W",) * (seed % 2))
    assert_close(run_cpu(layer.case), layer.eager())


@pytest.mark.parametrize("op_type", LAYERS)
def test_float16(op_type):
    layer = layer_case(op_type, 1)
    rounded = layer.case.astype(np.float16)
    expected = run_in_session(rounded.astype(np.float32)).astype(np.float16)
    np.testing.assert_array_equal(run_in_session(rounded), expected)


@pytest.mark.parametrize("activation", range(len(ACTIVATIONS)))
def test_each_activation_at_every_magnitude(run_cpu, activation):
    sizes = np.float32([0, *np.geomspace(1e-6, 200, 2000), 1e30])
    x = np.concatenate([sizes, -sizes, [np.nan]], dtype=np.float32)[:, None]
    case = layer_case("Linear", activation).case
    case = case.with_inputs(X=x, W=np.ones((1, 1), np.float32), B=None, residual=None)
    expected = ACTIVATIONS[activation](torch.from_numpy(x).double(), 0.2)
    np.testing.assert_allclose(run_cpu(case), expected, rtol=1e-6, atol=1e-6)


def test_a_residual_may_be_larger_than_the_sums():
    layer = layer_case("FusedConv", 0, batch=1)
    case = layer.case.with_attributes(channels_last_y=0, channels_last_residual=0)
    residual = np.arange(6, dtype=np.float32).reshape(2, 3, 1, 1, 1)
    assert_close(run_in_session(case.with_inputs(residual=residual)), layer.conv.eager() + residual)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("is_aligned", [True, False])
def test_roi_align(run_cpu, is_aligned, seed):
    case = roi_align_case(seed)
    x, boxes, images = map(torch.from_numpy, case.inputs.values())
    height, width, scale, ratio = case.attributes.values()
    rois = torch.cat([images[:, None], boxes], 1)
    expected = torchvision.ops.roi_align(x, rois, (height, width), scale, ratio, is_aligned)
    assert_close(
        run_cpu(case.with_attributes(output_half_pixel=int(not is_aligned))), expected.numpy()
    )


def any_case(op_type, seed):
    if op_type == "RoiAlign":
        return roi_align_case(seed).with_attributes(output_half_pixel=seed % 2)
    return layer_case(op_type, seed).case


@pytest.mark.parametrize("seed", range(14))
@pytest.mark.parametrize("op_type", CPU_OPERATORS)
def test_stock_onnx_runtime_runs_the_standard_form(op_type, seed):
    case = any_case(op_type, seed)
    assert CPU_OPERATORS[op_type].inputs == tuple(case.inputs)
    expected = run_in_session(case)
    rewrite(model := load_model(case.model()), for_anywhere("float32"))
    with_functions = to_proto(model)
    assert plugin_nodes(with_functions) == [op_type]
    assert_close(run_stock(with_functions, case.feed())[0], expected)

    standard = ortdeform.optimize(with_functions, standard=True)
    onnx.shape_inference.infer_shapes(standard, check_type=True, strict_mode=True)
    assert not plugin_nodes(standard)
    assert "If" not in op_types(standard)
    assert_close(run_stock(standard, case.feed())[0], expected)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("FusedConv", {"residual": (999, 1)}, {"channels_last_residual": 0}, "one that broadcasts"),
        ("FusedConv", {"residual": (1,)}, {"channels_last_residual": 1}, "residual has shape"),
        ("FusedConv", {"X": (1, 1, 1)}, {"channels_last_x": 1}, r"expected .*\[N, H, W, C\]"),
        ("FusedDeformConv", {}, {"activation": 7}, "activation is 7"),
        ("Linear", {"X": (2, 701)}, {}, "expected a last axis of"),
        ("Linear", {"W": (2, 2, 2)}, {}, "W has shape"),
        ("Linear", {"B": (151,)}, {}, "B has shape"),
        ("RoiAlign", {"rois": (1, 5)}, {}, "rois has shape"),
    ],
)
def test_refusals(op_type, inputs, attributes, message):
    arrays = {name: np.zeros(shape, np.float32) for name, shape in inputs.items()}
    with pytest.raises(Exception, match=message):
        run_in_session(any_case(op_type, 0).with_inputs(**arrays).with_attributes(**attributes))


@pytest.mark.parametrize("image", [-1, 3])
def test_roi_align_refuses_an_image_outside_the_batch(image):
    case = roi_align_case(0)
    case.inputs["batch_indices"][0] = image
    with pytest.raises(Exception, match=rf"batch_indices\[0\] is {image}"):
        run_in_session(case)
