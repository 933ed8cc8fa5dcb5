"""One file gives the same answers with the plugin, without it, and as standard operators."""

import numpy as np
import onnx
import openvino
import pytest
import torch
from onnx import helper, parser

import ortdeform
from cases import (
    RANDOM_CASES,
    assert_close,
    attention_case,
    conv_case,
    fused,
    run_in_session,
    simple_case,
    simple_conv,
    simple_pooling,
)
from graphs import all_nodes, op_types, plugin_nodes, profiled_op_types, run_stock
from networks import AllOperators
from ortdeform.operators import POOLINGS
from ortdeform_torch import export


def assert_runs_anywhere(case, tolerance=1e-4):
    expected = run_in_session(case)
    model = case.model()
    free_sizes = [onnx.TensorShapeProto.Dimension()] * expected.ndim
    model.graph.output[0].type.tensor_type.shape.dim.extend(free_sizes)
    optimized, standard = (ortdeform.optimize(model, standard=flag) for flag in (False, True))
    assert plugin_nodes(optimized) == [case.op_type]
    assert {node.domain for node in all_nodes(standard)} == {""}
    assert (len(standard.functions), len(standard.opset_import)) == (0, 1)
    assert "If" not in op_types(standard)
    assert ortdeform.optimize(optimized) == optimized
    assert_close(ortdeform.session(optimized).run(None, case.feed())[0], expected, 0)
    for form in (optimized, standard):
        onnx.checker.check_model(form, full_check=True)
        assert_close(run_stock(form, case.feed())[0], expected, tolerance)


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("op_type", RANDOM_CASES)
def test_random_nodes(op_type, seed):
    assert_runs_anywhere(RANDOM_CASES[op_type](seed))


@pytest.mark.parametrize("seed", range(8))
def test_fused_convolutions(seed):
    assert_runs_anywhere(fused(conv_case(seed)))


@pytest.mark.parametrize("op_type", RANDOM_CASES)
def test_float16(op_type):
    assert_runs_anywhere(simple_case(op_type).astype(np.float16), 2e-2)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [("DeformPSRoIPool", {}), *(("DeformRoIPool", {"sampling_ratio": r}) for r in (-1, 0, 2))],
)
def test_odd_rois_and_offsets(op_type, attributes):
    case = simple_pooling(op_type).with_attributes(**attributes)
    odd_rois = [
        [-1, 1, 1, 8, 7],
        [0, 1, np.nan, 8, 7],
        [0, 1, 1, np.inf, 7],
        [0, 1, 1, 8, -np.inf],
        [1, 4, 4, 4, 4],
        [1, 9, 2, 3, 8],
        [1, 9, 8, 3, 2],
        [0, 2.5, -2.5, 7.5, 0.49999997],
    ]
    rois = np.vstack([case.inputs["rois"], odd_rois]).astype(np.float32)
    offset = np.resize(case.inputs["offset"], (len(rois), 2, 2, 2))
    offset[0, 0], offset[1, 1, 0] = [[np.nan, np.inf], [1e30, -3e9]], -np.inf
    assert_runs_anywhere(case.with_inputs(rois=rois, offset=offset))


@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize("op_type", POOLINGS)
def test_no_rois(op_type, has_offset):
    case = simple_pooling(op_type)
    offset = case.inputs["offset"][:0] if has_offset else None
    assert_runs_anywhere(case.with_inputs(rois=case.inputs["rois"][:0], offset=offset))


def test_bins_of_a_whole_size_keep_their_number_of_samples():
    random = np.random.default_rng(0)
    corners = 4 * random.integers(0, 100, (200, 2))
    rois = np.hstack([np.zeros((200, 1)), corners, corners + 8 * random.integers(1, 5, (200, 2))])
    case = simple_pooling("DeformRoIPool").with_attributes(spatial_scale=0.25)
    x, offset = random.normal(size=(1, 2, 110, 110)), random.normal(size=(200, 2, 2, 2))
    assert_runs_anywhere(case.with_inputs(X=x, rois=rois, offset=offset).astype(np.float32))


@pytest.fixture(scope="module", params=[11, 13, 17, 19, 21])
def exported(request, tmp_path_factory):
    """A file with all three operators at that opset, its input, and eager's output."""
    model, (image, rois) = AllOperators().eval(), AllOperators.example(batch=2)
    path, opset = tmp_path_factory.mktemp("exported") / "model.onnx", request.param
    axes = {"image": {2: "height", 3: "width"}, "rois": {0: "count"}}
    export(model, (image, rois), path, opset_version=opset, dynamo=opset > 19, dynamic_axes=axes)
    image, rois = AllOperators.example(2, 26, 22, count=5)
    with torch.no_grad():
        expected = [output.numpy() for output in model(image, rois).values()]
    return path, {"image": image.numpy(), "rois": rois.numpy()}, expected


def test_all_operators_with_and_without_the_library(exported, tmp_path):
    source, feed, expected = exported
    path = tmp_path / "optimized.onnx"
    ortdeform.optimize_file(source, path)
    onnx.checker.check_model(path, full_check=True)
    before, after = onnx.load(source), onnx.load(path)
    assert after.ir_version == before.ir_version
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)
    for results in (run_stock(path, feed), ortdeform.session(path).run(None, feed)):
        for actual, wanted in zip(results, expected, strict=True):
            assert_close(actual, wanted)

    ran = profiled_op_types(path, feed, with_plugin=True)
    assert sorted(op for op in ran if "Deform" in op) == sorted(plugin_nodes(path))
    assert not {"RoiAlign", "Relu", "Sigmoid"} & set(ran)  # So it was our fused DeformConv.
    ran = profiled_op_types(path, feed, with_plugin=False)
    assert {"DeformConv", "RoiAlign", "Relu"} <= set(ran)
    assert not {"If", *POOLINGS} & set(ran)


@pytest.mark.parametrize(
    "case", [*map(simple_case, RANDOM_CASES), *map(attention_case, range(1, 6))]
)
def test_openvino_runs_the_standard_form(case):
    standard = ortdeform.optimize(case.model(), standard=True)
    core = openvino.Core()
    model = core.read_model(standard.SerializeToString())
    actual = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(case.feed())[0]
    assert_close(actual, case.eager())


CASE = simple_conv(has_bias=False, has_mask=False)


def old_model(opset, after, ir_version=6):
    return parser.parse_model(f"""
        <ir_version: {ir_version}, opset_import: ["" : {opset}, "ortdeform" : 1]>
        g (float[n,6,7,9] X, float[5,6,3,3] W, float[n,18,7,9] offset) => (float[n,5,h,w] Y) {{
            C = ortdeform.DeformConv <pads = [1,1,1,1]> (X, W, offset)
            {after}
        }}""")


SCALES = "scales = Constant <value = float[4] {1, 1, 2.5, 3}> ()"
MIXED_SCALES = "scales = Constant <value = float[4] {1, 1, 0.6, 1.7}> ()"


@pytest.mark.parametrize(
    ("opset", "after"),
    [
        (9, f'{SCALES} Y = Upsample <mode = "linear"> (C, scales)'),
        (9, f'{SCALES} Y = Upsample <mode = "nearest"> (C, scales)'),
        (10, f'{SCALES} Y = Resize <mode = "linear"> (C, scales)'),
        (10, f"{SCALES} Y = Resize (C, scales)"),
        (10, f"{MIXED_SCALES} Y = Resize (C, scales)"),
        (10, f"{MIXED_SCALES} computed = Abs (scales) Y = Resize (C, computed)"),
        (10, f'{MIXED_SCALES} Y = Resize <mode = "linear"> (C, scales)'),
        (9, "kept, mask = Dropout (C) Y = Add (kept, mask)"),
        (11, "kept, mask = Dropout (C) Y = Cast <to = 1> (mask)"),
        (9, "Y = Clip <min = -0.5, max = 0.5> (C)"),
        (9, "Y = Pad <pads = [0,0,1,2,0,0,3,4], value = 2.0> (C)"),
        (9, "Y = Slice <axes = [2], starts = [1], ends = [4]> (C)"),
        (11, "Y = Softmax <axis = 1> (C)"),
        (11, "Y = LogSoftmax <axis = 2> (C)"),
        (11, "Y = Hardmax <axis = 2> (C)"),
        (11, "Y = ReduceMax <axes = [3]> (C)"),
        (11, "Y, other = Split <axis = 2, split = [3, 4]> (C)"),
        (13, "Y, second, third = Split <axis = 3> (C)"),
    ],
)
def test_raising_the_opset_keeps_each_old_operators_meaning(opset, after):
    model = old_model(opset, after)
    helper.set_model_props(model, {"licence": "ours"})
    optimized = ortdeform.optimize(model)
    assert (optimized.opset_import[0].version, optimized.ir_version) == (19, 9)
    assert optimized.metadata_props == model.metadata_props
    expected = ortdeform.session(model).run(None, CASE.feed())[0]
    assert_close(run_stock(optimized, CASE.feed())[0], expected)


def test_a_model_that_cannot_be_raised_keeps_working_with_the_plugin(caplog):
    model = old_model(9, "Y = Affine <alpha = 2.0, beta = 1.0> (C)")  # ONNX has dropped it.
    optimized = ortdeform.optimize(model)
    assert "needs the plugin, since it stays at opset 9" in caplog.text
    assert (optimized.ir_version, len(optimized.functions)) == (6, 0)
    assert_close(ortdeform.session(optimized).run(None, CASE.feed())[0], 2 * CASE.eager() + 1)
    with pytest.raises(ValueError, match=r"needs the plugin.*Affine"):
        ortdeform.optimize(model, standard=True)


def test_a_model_without_deformable_nodes_keeps_its_versions():
    model = parser.parse_model("""<ir_version: 3, opset_import: ["" : 9]>
        g (float[2] X) => (float[2] Y) { Y = Neg (X) }""")
    for standard in (False, True):
        optimized = ortdeform.optimize(model.SerializeToString(), standard=standard)
        assert (optimized.ir_version, optimized.opset_import[0].version) == (3, 9)


def test_weights_that_an_old_format_lists_as_inputs_stay_constant():
    model = old_model(9, "Y = Relu (C)", ir_version=3)
    model.graph.initializer.append(onnx.numpy_helper.from_array(CASE.inputs["W"], "W"))
    assert [entry.name for entry in ortdeform.optimize(model).graph.input] == ["X", "offset"]


def test_opset_22_is_reported_for_poolings_alone(tmp_path):
    for op_type in RANDOM_CASES:
        model = simple_case(op_type).model()
        model.opset_import[0].version, model.ir_version = 22, 10
        onnx.save(model, path := tmp_path / f"{op_type}.onnx")
        left = [
            note.detail for note in ortdeform.optimize_file(path, path) if note.action == "left"
        ]
        assert len(left) == (op_type in POOLINGS)
        assert all("needs the plugin" in detail for detail in left)
    case = simple_case("DeformConv")
    assert_close(run_stock(tmp_path / "DeformConv.onnx", case.feed())[0], case.eager())


def test_an_old_dropouts_mask_as_an_output():
    model = old_model(10, "Y, mask = Dropout (C)")
    model.graph.output.append(helper.make_tensor_value_info("mask", onnx.TensorProto.BOOL, None))
    expected = ortdeform.session(model).run(["mask"], CASE.feed())[0]
    np.testing.assert_array_equal(run_stock(ortdeform.optimize(model), CASE.feed())[1], expected)
