"""`session` takes over the standard RoiAlign wherever the result is the same."""

import numpy as np
import onnxruntime
import pytest

import ortdeform
from cases import assert_close
from fused_cases import roi_align_case
from graphs import plugin_nodes, run_stock


def standard(case, opset=16):
    model = case.model(domain="")
    model.opset_import[0].version = opset
    return model


def run_and_list(model, feed, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(folder / "run.onnx"), 3
    (result,) = ortdeform.session(model, options).run(None, feed)
    return result, plugin_nodes(folder / "run.onnx")


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("opset", "mode"), [(11, None), (16, None), (16, "half_pixel"), (19, "output_half_pixel")]
)
def test_both_coordinate_modes(tmp_path, opset, mode, seed):
    case = roi_align_case(seed).with_attributes(coordinate_transformation_mode=mode)
    case.inputs["rois"][1::7] = case.inputs["rois"][
        1::7, [2, 3, 0, 1]
    ]  # Boxes that are inside out.
    actual, ours = run_and_list(model := standard(case, opset), case.feed(), tmp_path)
    assert ours == ["RoiAlign"]
    assert_close(actual, run_stock(model, case.feed())[0])


def test_no_rois(tmp_path):
    case = roi_align_case(0)
    case = case.with_inputs(**{name: case.inputs[name][:0] for name in ("rois", "batch_indices")})
    actual, _ = run_and_list(standard(case), case.feed(), tmp_path)
    assert_close(actual, run_stock(standard(case), case.feed())[0])


@pytest.mark.parametrize(
    "change",
    [
        lambda case: case.with_attributes(mode="max", sampling_ratio=1),
        lambda case: case.with_attributes(sampling_ratio=257, output_height=1, output_width=1),
        lambda case: case.astype(np.float64),
    ],
)
def test_other_nodes_are_left(tmp_path, change):
    case = change(roi_align_case(1))
    assert run_and_list(standard(case), case.feed(), tmp_path)[1] == []


@pytest.mark.parametrize("precision", ["float32", "int16", "int8"])
def test_files_keep_the_standard_node(precision):
    model = standard(roi_align_case(0))
    assert ortdeform.optimize(model, precision=precision) == model
