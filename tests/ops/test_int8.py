"""The int8 convolution: its kernel, where it is chosen, and its accuracy on trained weights."""

import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import ortdeform
from accuracy import aliked_keypoints_kept, ap50
from cases import Draw, assert_close, conv_case, fused, simple_conv
from conftest import INSTRUCTION_SETS
from graphs import all_nodes, op_types, run_stock
from integer_reference import integer_convolution
from networks import with_random_offsets
from ortdeform import _kernels
from ortdeform.bench.errors import relative_error
from ortdeform.cli import app
from ortdeform_torch import DeformConv2d, export
from ortdeform_torch.demo.evaluate import unseen_scenes
from pages import ROOT, code_in

SEVEN_BIT_WEIGHTS = {"avx512", "avx2", "sse4", "sse2"}


def int8_case(seed):
    draw = Draw(seed)
    group, offset_group = draw.one_of((1, 1), (1, 1), (1, 2), (2, 1), (3, 2), (2, 4))
    widths = {"group_inputs": 4 * offset_group * draw.int(1, 40 // offset_group)}
    widths["group_outputs"] = draw.int(1, 140 // group)
    case = conv_case(seed, group=group, offset_group=offset_group, constants=("W",), **widths)
    if draw.one_of(True, False):
        mask = case.inputs["mask"]
        case = case.with_inputs(
            X=case.inputs["X"].clip(min=0), mask=mask if mask is None else abs(mask)
        )
    return case.with_attributes(int8=1)


def wide(**fixed):
    case = simple_conv(**{"group_inputs": 64, "group_outputs": 40, "constants": ("W",), **fixed})
    mask = Draw(1).random.random(case.inputs["mask"].shape, np.float32)
    return case.with_inputs(X=case.inputs["X"].clip(min=0), mask=mask, B=None).with_attributes(
        int8=1
    )


@pytest.mark.parametrize("seed", range(30))
def test_each_instruction_set_agrees_with_the_integer_reference(run_cpu, cpu, seed):
    case = int8_case(seed)
    expected = integer_convolution(case, 63 if cpu in SEVEN_BIT_WEIGHTS else 127)
    assert_close(run_cpu(case), expected, 1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_sums_neither_saturate_nor_overflow(run_cpu, sign):
    case = wide(
        batch=1, group_inputs=4096, group_outputs=2, kernel=[4, 4], pads=[0] * 4, size=[4, 4]
    )
    ones = {name: np.ones_like(case.inputs[name]) for name in ("X", "W", "mask")}
    case = case.with_inputs(**ones, offset=0 * case.inputs["offset"]).with_inputs(
        W=sign * ones["W"]
    )
    np.testing.assert_allclose(run_cpu(case), sign * 4096 * 16, rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "most"),
    [
        (lambda case: case, 0.03),
        (fused, 0.03),
        (lambda case: fused(case.with_inputs(mask=case.inputs["mask"] / 3 - 3)), 0.03),
        (lambda case: case.with_inputs(X=Draw(2).normal(*case.inputs["X"].shape)), 0.04),
        (lambda case: case.with_inputs(X=-1e-12 * case.inputs["X"]), 0.03),
        (lambda case: case.with_inputs(mask=6 * case.inputs["mask"] - 2), 0.04),
    ],
    ids=["after a ReLU", "fused", "small gates", "signed", "negative and tiny", "wild mask"],
)
def test_the_error_is_small(run_cpu, change, most):
    case = change(wide())
    assert 1e-3 < relative_error(run_cpu(case), case.eager()) < most


@pytest.mark.parametrize("name", ["X", "mask"])
@pytest.mark.parametrize("value", [1e6, -3e38, np.inf, np.nan, None], ids=str)
def test_an_image_that_bytes_cannot_hold_is_computed_in_float32(run_cpu, name, value):
    case = wide(batch=3)
    clean, odd = run_cpu(case), case.inputs[name].copy()
    if value is None:
        odd[1] = 0
    else:
        odd[1, 2, 3, 4] = value
    case = case.with_inputs(**{name: odd})
    actual = run_cpu(case)
    np.testing.assert_array_equal(actual[1], run_cpu(case.with_attributes(int8=0))[1])
    np.testing.assert_array_equal(actual[::2], clean[::2])


def test_odd_weights_and_offsets(run_cpu):
    case = wide()
    weights, offset = case.inputs["W"].copy(), case.inputs["offset"].copy()
    weights[0, 1, 1, 1], weights[1, 0, 0, 0], weights[2], offset[..., 0] = np.nan, np.inf, 0, np.nan
    output = run_cpu(case.with_inputs(W=weights, offset=offset))
    assert np.isnan(output[:, :2]).all()
    assert not output[:, 2].any()
    assert not output[:, 2:, :, 0].any()
    assert output[:, 3:, :, 1:].all()


def test_neither_the_batch_nor_the_threads_change_a_result(isa):
    case = wide(size=[40, 50], group_outputs=130)
    case.inputs["X"][1] *= 1000
    inputs = list(case.inputs.values())
    kernel = _kernels.DeformConv(case.attributes, [None, case.inputs["W"]])
    alone = [a if a is None or a is case.inputs["W"] else a[:1] for a in inputs]
    np.testing.assert_array_equal(kernel(inputs, threads=5)[:1], kernel(alone, threads=1))


def test_cuda_and_stock_onnx_runtime_compute_in_floating_point(run_cuda):
    case = wide()
    assert_close(run_cuda(case), case.eager(), 1e-2)
    assert_close(run_stock(ortdeform.optimize(case.model()), case.feed())[0], case.eager())


def int8_flags(model):
    return [n.attributes.get_int("int8", 0) for n in all_nodes(model) if n.op_type == "DeformConv"]


@pytest.mark.parametrize(
    ("fixed", "detail"),
    [
        ({}, "to int8"),
        ({"group": 64, "group_inputs": 1, "group_outputs": 1}, "too narrow"),
        ({"offset_group": 16}, "4 channels to an offset group"),
        ({"group_inputs": 66}, "not multiples of 4"),
        ({"constants": ()}, "not constant"),
    ],
)
def test_the_command_says_what_it_chose(tmp_path, fixed, detail):
    path = tmp_path / "m.onnx"
    onnx.save(wide(**fixed).with_attributes(int8=None).model(domain=""), path)
    assert int8_flags(ortdeform.optimize(path)) == [0]
    result = CliRunner().invoke(app, ["optimize", str(path), str(path), "--precision", "int8"])
    assert detail in result.stdout
    assert int8_flags(path) == [not fixed]
    onnx.checker.check_model(path)
    assert ortdeform.optimize(path, precision="int8") == ortdeform.optimize(path) == onnx.load(path)


def test_export(tmp_path):
    layers = DeformConv2d(3, 64, 3), nn.ReLU(), DeformConv2d(64, 64, 3, modulated=True)
    model, path = with_random_offsets(nn.Sequential(*layers), 0.02), tmp_path / "m.onnx"
    report = export(model, torch.randn(1, 3, 16, 16), path, precision="int8", dynamo=False)
    assert int8_flags(path) == [0, 1]
    narrow, quantised = report.int8_errors.values()
    assert narrow == 0 < quantised < 0.03
    assert [file.name for file in tmp_path.iterdir()] == ["m.onnx"]


@pytest.fixture(scope="module")
def scenes():
    return unseen_scenes(300)


@pytest.fixture(scope="module")
def float_ap50(demo_model, scenes):
    return ap50(demo_model, scenes)


@pytest.fixture(
    params=[*{isa in SEVEN_BIT_WEIGHTS: isa for isa in INSTRUCTION_SETS[::-1]}.values()]
)
def weight_width(request, monkeypatch):
    """The fastest instruction set for each width of weights that the machine has."""
    monkeypatch.setenv("ORTDEFORM_ISA", request.param)


def test_the_demo_detector_keeps_its_accuracy(weight_width, demo_model, scenes, float_ap50):
    model = ortdeform.optimize(demo_model, precision="int8")
    assert int8_flags(model) == [1, 1]
    quantised = ap50(model, scenes)
    print(f"AP50 {float_ap50:.4f} becomes {quantised:.4f}")
    assert quantised >= float_ap50 - 0.01


def test_aliked_keeps_its_keypoints(weight_width, test_data):
    kept, change = aliked_keypoints_kept(test_data, "int8")
    assert kept >= 0.95
    assert change > 1e-4


def test_the_docs_recipe_composes(demo_model, scenes, float_ap50, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(demo_model, "detector.onnx")
    feeds = ({"image": scene.image.numpy()} for scene in scenes[:8])
    exec(code_in(ROOT / "docs" / "precision.md", "python"), {"feeds": feeds})
    model = tmp_path / "quantised.onnx"
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "as-run.onnx"), 3
    ortdeform.session(model, options)
    assert "QLinearConv" in op_types(tmp_path / "as-run.onnx")
    assert int8_flags(tmp_path / "as-run.onnx") == [1, 1]
    quantised = ap50(model, scenes)
    print(f"AP50 {float_ap50:.4f} becomes {quantised:.4f}")
    assert quantised >= float_ap50 - 0.02
