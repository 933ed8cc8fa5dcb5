"""Agreement with implementations and numbers from outside this project."""

import json
import warnings

import numpy as np
import onnx
import pytest
import torch
import torchvision
from onnx.backend.test.case.node import collect_testcases

import ortdeform
import ortdeform_torch
from cases import Case, Draw, assert_close, conv_case, psroi_pool_case, roi_pool_case
from graphs import plugin_nodes
from ortdeform.bench.engines import stock_engine
from peers import moved_roi_align, openvino_psroi_pool


@pytest.fixture(scope="module")
def onnx_node_tests():
    with warnings.catch_warnings(action="ignore"):  # Other operators' cases overflow on purpose.
        return collect_testcases("DeformConv")


@pytest.fixture(scope="module")
def mmcv(test_data):
    return json.loads((test_data / "mmcv_vectors.json").read_text())


def test_onnx_node_tests(isa, onnx_node_tests):
    assert len(onnx_node_tests) >= 4
    for test in onnx_node_tests:
        model = ortdeform.optimize(test.model)
        assert len(plugin_nodes(model)) == 1
        model.ir_version = min(model.ir_version, 10)  # ONNX can be ahead of ONNX Runtime.
        for inputs, (expected,) in test.data_sets:
            feed = dict(zip((entry.name for entry in model.graph.input), inputs, strict=True))
            assert_close(ortdeform.session(model).run(None, feed)[0], expected, 1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_onnx_runtimes_own_kernel(run, seed):
    case = conv_case(seed)
    assert_close(run(case), stock_engine(case.model(domain=""), case.inputs, threads=1)())


@pytest.mark.parametrize("name", ["deform_conv", "modulated_deform_conv"])
def test_mmcv_convolutions(run, mmcv, name):
    vectors = mmcv[name]
    x, expected = np.float32(vectors["input"]), np.float32(vectors["output"])
    padding, derived = vectors["attributes"]["padding"], vectors["derived"]
    inputs = {
        "X": x,
        "W": np.float32(vectors["state_dict"]["weight"]),
        "offset": np.float32(derived["offset"]),
        "B": None,
        "mask": np.float32(derived["mask"]) if "mask" in derived else None,
    }
    assert_close(run(Case("DeformConv", inputs, {"pads": 2 * padding})), expected, 1e-5)

    modulated = "mask" in derived
    layer = ortdeform_torch.DeformConv2d(1, 1, 2, padding=padding, bias=False, modulated=modulated)
    checkpoint = {key: torch.tensor(values) for key, values in vectors["state_dict"].items()}
    layer.load_state_dict(ortdeform_torch.with_mask_scale(checkpoint, layer, 1))
    assert_close(layer(torch.from_numpy(x)).detach().numpy(), expected, 1e-5)


def test_mmcv_roi_pooling(run, mmcv):
    attributes = {"pooled_height": 2, "pooled_width": 2, "sampling_ratio": 2}
    for vectors in mmcv["deform_roi_pool"]["cases"]:
        x, rois, expected = (np.float32(vectors[key]) for key in ("input", "rois", "output"))
        inputs = {"X": x, "rois": rois, "offset": None}
        assert_close(run(Case("DeformRoIPool", inputs, attributes)), expected, 1e-6)

        features = torch.tensor(x, requires_grad=True)
        layer = ortdeform_torch.DeformRoIPool(x.shape[1], 2, sampling_ratio=2)
        output = layer(features, torch.tensor(rois))
        output.sum().backward()
        assert_close(output.detach().numpy(), expected, 1e-6)
        assert_close(features.grad.numpy(), np.float32(vectors["gradients"]["input"]), 1e-6)


def roi_align(case, rois):
    settings = case.attributes
    return torchvision.ops.roi_align(
        torch.from_numpy(case.inputs["X"]),
        torch.from_numpy(rois),
        (settings["pooled_height"], settings["pooled_width"]),
        settings["spatial_scale"],
        settings["sampling_ratio"],
        aligned=True,
    ).numpy()


@pytest.mark.parametrize("seed", range(20))
def test_roi_align_at_zero_offsets(run, seed):
    case = roi_pool_case(seed)
    expected = roi_align(case, case.inputs["rois"])
    zeros = np.zeros((len(expected), 2, *expected.shape[2:]), np.float32)
    assert_close(run(case.with_inputs(offset=zeros)), expected)
    assert_close(run(case.with_inputs(offset=None)), expected)


@pytest.mark.parametrize("seed", range(12))
def test_each_moved_bin_is_roi_align_of_a_box_of_its_own(run, seed):
    case = roi_pool_case(seed)
    bins = case.attributes["pooled_height"], case.attributes["pooled_width"]
    case = case.with_inputs(offset=Draw(seed).normal(len(case.inputs["rois"]), 2, *bins))
    expected = moved_roi_align(*case.inputs.values(), **case.attributes)
    assert_close(run(case), expected)
    assert_close(case.eager(), expected)


@pytest.mark.parametrize("seed", range(20))
def test_openvino_position_sensitive_pooling(run, seed):
    case = psroi_pool_case(seed)
    assert_close(run(case), openvino_psroi_pool(*case.inputs.values(), **case.attributes))


def test_the_two_poolings_differ_as_documented(run):
    offset = np.zeros((1, 2, 2, 2), np.float32)
    offset[0, 0, 0, 0], offset[0, 1, 1, 1] = 1, 3
    x = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)

    def pool(op_type, corner, **attributes):
        inputs = {"X": x, "rois": np.float32([[0, 0, 0, corner, corner]]), "offset": offset}
        return run(Case(op_type, inputs, {**attributes, "gamma": 0.125}))[0, 0].tolist()

    aligned = pool("DeformRoIPool", 4, pooled_height=2, pooled_width=2, sampling_ratio=2)
    assert aligned == [[3, 4.5], [10.5, 7.25]]
    paper = pool("DeformPSRoIPool", 3, output_dim=1, group_size=1, pooled_size=2, sample_per_part=2)
    assert paper == [[1.5, 3], [8.25, 14]]


def test_mxnet_sends_bin_13_of_22_to_offset_cell_12(run):
    offset = np.zeros((1, 2, 22, 22), np.float32)
    offset[0, 0, :, 12] = 100
    inputs = {"X": np.ones((1, 1, 30, 30), np.float32), "rois": np.float32([[0, 2, 2, 25, 25]])}
    attributes = {"output_dim": 1, "group_size": 1, "pooled_size": 22}
    case = Case("DeformPSRoIPool", {**inputs, "offset": offset}, attributes)
    for output in (run(case), case.eager()):
        assert np.flatnonzero(output[0, 0, 0] == 0).tolist() == [12, 13]


def test_onnx_checker_accepts_our_nodes():
    model = ortdeform.optimize(conv_case(0).model(domain=""))
    onnx.checker.check_model(model, full_check=True)
