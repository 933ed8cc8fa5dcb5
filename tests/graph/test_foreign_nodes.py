"""Other projects' nodes, written here as their exporters write them."""

import json

import numpy as np
import onnx
import openvino
import pytest
from onnx import parser

import ortdeform
from cases import Draw, assert_close, conv_v3_case, simple_case, simple_conv, simple_pooling
from graphs import op_types, plugin_nodes, run_stock
from ortdeform.graph.helpers.single_node import single_node_model

WINDOW = {"strides": [2, 1], "pads": [3, 1, 3, 1], "dilations": [1, 2], "kernel": [3, 2]}
GROUPS = {"group": 2, "group_inputs": 6, "offset_group": 3}
V1 = simple_conv(**WINDOW, **GROUPS, has_bias=False, has_mask=False)
V2, V2_UNBIASED = (simple_conv(**WINDOW, **GROUPS, has_bias=flag) for flag in (True, False))
UNGROUPED = simple_conv(**WINDOW, offset_group=3)
PAIRS = {"stride": [2, 1], "padding": [3, 1], "dilation": [1, 2]}
MMCV = {**PAIRS, "groups": 2, "deform_groups": 3}
DCNV2 = {**PAIRS, "deformable_groups": 3}
OPENVINO = {"strides": [2, 1], "pads": [3, 3, 1, 1], "dilations": [1, 2], "kernel_shape": [3, 2]}
INTS = {"stride": 1, "padding": 1, "dilation": 1, "groups": 1, "deform_groups": 1}
POOL = simple_pooling("DeformRoIPool").with_attributes(
    spatial_scale=0.5, sampling_ratio=2, gamma=0.3
)
MMCV_POOL = {**POOL.attributes, "sampling_ratio": 2.0}

NODES = [
    ("mmcv::MMCVDeformConv2d", V1, "X offset W", {**MMCV, "bias": 0, "im2col_step": 32}),
    ("mmdeploy::MMCVDeformConv2d", V1, "X offset W", {**MMCV, "padding": [3, 3, 1, 1]}),
    ("mmcv::MMCVModulatedDeformConv2d", V2, "X offset mask W B", MMCV),
    ("mmcv::MMCVModulatedDeformConv2d", simple_conv(), "X offset mask W B", INTS),
    ("mmdeploy::MMCVModulatedDeformConv2d", V2_UNBIASED, "X offset mask W", MMCV),
    ("mmcv::MMCVDeformRoIPool", POOL, "X rois offset", MMCV_POOL),
    ("mmcv::MMCVDeformRoIPool", POOL.with_inputs(offset=None), "X rois", MMCV_POOL),
    ("mmcv::MMCVDeformRoIPool", POOL.with_inputs(offset=None), "X rois offset", MMCV_POOL),
    (
        "org.openvinotoolkit::DeformableConv2D",
        V1,
        "X offset W",
        {**OPENVINO, "groups": 2, "deformable_groups": 3},
    ),
    ("::DCNv2_2", UNGROUPED, "X offset mask W B", DCNV2),
    ("yolact::DCNv2", UNGROUPED, "X offset mask W B", DCNV2),
    ("::DCNv2", V2, "X offset mask W B", {**PAIRS, "groups": 2, "deformable_group": 3}),
    ("::DCNv2Plugin", UNGROUPED, "X offset mask W B", {**DCNV2, "out_channel": 5}),
    ("::DCNv2_TRT", UNGROUPED, "X offset mask W B", {**DCNV2, "oc": 5}),
    ("ai.onnx.contrib::_DCNv2", UNGROUPED, "X offset mask W B", DCNV2),
    ("ai.onnx.contrib::_DCNv2", V2_UNBIASED, "X offset mask W", MMCV),
]


def foreign_model(name, inputs, attributes, opset=11, constants=("W", "B")):
    domain, op_type = name.split("::")
    model = single_node_model(op_type, inputs, {}, domain=domain, constants=constants)
    model.graph.node[0].attribute.extend(
        map(onnx.helper.make_attribute, attributes, attributes.values())
    )
    model.opset_import[0].version, model.ir_version = opset, 6
    if domain:
        model.opset_import.add(domain=domain, version=1)
    model.graph.node[0].name = "layer"
    model.graph.output[0].type.tensor_type.shape.dim.extend([onnx.TensorShapeProto.Dimension()] * 4)
    return model


def assert_converts(model, expected, feed, tolerance=1e-4):
    feed = {entry.name: feed[entry.name] for entry in model.graph.input}
    optimized = ortdeform.optimize(model)
    onnx.checker.check_model(optimized, full_check=True)
    assert len(plugin_nodes(optimized)) == 1
    assert {opset.domain for opset in optimized.opset_import} - {"local"} == {"", "ortdeform"}
    assert ortdeform.optimize(optimized) == optimized
    assert_close(ortdeform.session(model).run(None, feed)[0], expected, tolerance)
    for form in (optimized, ortdeform.optimize(model, standard=True)):
        assert_close(run_stock(form, feed)[0], expected, tolerance)
    return optimized


@pytest.mark.parametrize(("opset", "has_domain"), [(9, False), (11, True), (17, False), (20, True)])
@pytest.mark.parametrize(("name", "case", "order", "attributes"), NODES)
def test_each_node(name, case, order, attributes, opset, has_domain):
    inputs = {key: case.inputs[key] for key in order.split()}
    name = name if has_domain else name[name.index("::") :]
    optimized = assert_converts(
        foreign_model(name, inputs, attributes, opset), case.eager(), inputs
    )
    assert "Flatten" not in op_types(optimized)


def test_float16():
    inputs = {key: V2.inputs[key].astype(np.float16) for key in ["X", "offset", "mask", "W", "B"]}
    model = foreign_model("mmcv::MMCVModulatedDeformConv2d", inputs, MMCV)
    expected = V2.astype(np.float16).astype(np.float32).eager().astype(np.float16)
    assert_converts(model, expected, inputs, 2e-2)


def test_an_empty_pooling_offset_means_none():
    inputs = {**POOL.inputs, "offset": np.zeros(0, np.float32)}
    model = foreign_model("::MMCVDeformRoIPool", inputs, MMCV_POOL, constants=["offset"])
    assert_converts(model, POOL.with_inputs(offset=None).eager(), inputs)


@pytest.mark.parametrize(
    ("name", "case", "settings"),
    [
        ("::Plugin", UNGROUPED, {"info": json.dumps(DCNV2)}),
        ("::Plugin", simple_conv(), {"info": ""}),
        ("::DCNv2_TRT", UNGROUPED, DCNV2),
        ("ai.onnx.contrib::_DCNv2", UNGROUPED, {"info": json.dumps(DCNV2)}),
    ],
)
def test_centernets_plugin_takes_the_masks_logits(name, case, settings):
    offset, logits = case.inputs["offset"], case.inputs["mask"]
    inputs = {"X": case.inputs["X"], "both": np.concatenate([offset, logits], axis=1)}
    inputs |= {"W": case.inputs["W"], "B": case.inputs["B"]}
    model = foreign_model(name, inputs, {"name": "DCNv2", **settings})
    assert_converts(model, case.with_inputs(mask=1 / (1 + np.exp(-logits))).eager(), inputs)


@pytest.mark.parametrize("opset", [9, 11, 19])
@pytest.mark.parametrize("has_free_sizes", [False, True])
def test_oversized_offsets_are_read_as_mmcv_reads_them(opset, has_free_sizes):
    inputs = {key: V2.inputs[key] for key in ["X", "offset", "mask", "W", "B"]}
    for key in ("offset", "mask"):
        batch, channels, height, width = inputs[key].shape
        larger = np.full((batch, channels * (height + 2) * (width + 3)), np.nan, np.float32)
        larger[:, : inputs[key][0].size] = inputs[key].reshape(batch, -1)
        inputs[key] = larger.reshape(batch, channels, height + 2, width + 3)
    model = foreign_model("mmcv::MMCVModulatedDeformConv2d", inputs, MMCV, opset)
    for entry in model.graph.input if has_free_sizes else ():
        for axis in (0, 2, 3):
            entry.type.tensor_type.shape.dim[axis].dim_param = f"size_{axis}"
    assert_converts(model, V2.eager(), inputs)


def test_a_node_in_a_function_is_converted():
    model = parser.parse_model("""<ir_version: 8, opset_import: ["" : 15, "local" : 1]>
        g (float[2,6,7,9] X, float[5,6,3,3] W, float[2,18,7,9] offset) => (float[2,5,7,9] Y) {
            Y = local.Layer <margin = 1> (X, offset, W)
        }
        <domain: "local", opset_import: ["" : 15, "mmcv" : 1]>
        Layer <margin> (x, o, w) => (y) {
            y = mmcv.MMCVDeformConv2d <stride = 1, dilation = 1, padding: int = @margin> (x, o, w)
        }""")
    case = simple_conv(has_bias=False, has_mask=False)
    assert_converts(model, case.eager(), case.inputs)


V1_INPUTS = {key: V1.inputs[key] for key in ["X", "offset", "W"]}
WIDE_INPUTS = {key: array.astype(np.float64) for key, array in V1_INPUTS.items()}


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "cause"),
    [
        ("mmcv::MMCVDeformConv2d", V1_INPUTS, {"padding": 1}, "the attribute stride is missing"),
        ("mmcv::MMCVDeformConv2d", V1_INPUTS, {**MMCV, "stride": [1, 1, 1]}, "one or two numbers"),
        ("mmcv::MMCVDeformConv2d", V1_INPUTS, {**MMCV, "stride": "two"}, "a whole number"),
        ("mmcv::MMCVDeformConv2d", V1_INPUTS, {**MMCV, "padding": [3, 1, 3, 1]}, "height, height"),
        ("mmcv::MMCVDeformConv2d", V1_INPUTS, {**MMCV, "legacy": 1}, "attribute 'legacy'"),
        ("mmcv::MMCVDeformConv2d", WIDE_INPUTS, MMCV, "'X' is DOUBLE"),
        ("mmcv::MMCVModulatedDeformConv2d", V1_INPUTS, MMCV, "expected X, offset, mask, W, B"),
        ("mmcv::MMCVDeformRoIPool", POOL.inputs, {**MMCV_POOL, "sampling_ratio": 1.5}, "is 1.5"),
        ("::Plugin", V1_INPUTS, {"name": "DCNv2", "info": "{stride"}, "expected a JSON object"),
        ("::Plugin", V1_INPUTS, {"name": "DCNv2", "info": ""}, "info is empty"),
    ],
)
def test_a_node_that_cannot_be_converted_is_named(name, inputs, attributes, cause):
    with pytest.raises(
        ValueError, match=f"{name.lstrip(':')} 'layer' cannot be converted.*{cause}"
    ):
        ortdeform.session(foreign_model(name, inputs, attributes))


@pytest.mark.parametrize(
    ("name", "attributes"), [("::Plugin", {"name": "HSwish"}), ("other::DCNv2_2", DCNV2)]
)
def test_strangers_are_left_alone(name, attributes):
    model = foreign_model(name, V1_INPUTS, attributes)
    assert ortdeform.optimize(model) == model


@pytest.mark.parametrize("has_free_sizes", [False, True])
@pytest.mark.parametrize(
    ("attributes", "plane"),
    [
        ({}, (6, 8)),
        ({"pads": [2, 0, 1, 3], "group": 2}, (9, 11)),
        ({"pads": [0, 0, 1, 1], "strides": [2, 2]}, (4, 5)),
        ({"auto_pad": "VALID", "dilations": [2, 3]}, (4, 6)),
        ({"auto_pad": "SAME_UPPER"}, (8, 9)),
        ({"auto_pad": "SAME_LOWER", "dilations": [2, 3]}, (8, 9)),
        ({"auto_pad": "SAME_UPPER", "strides": [2, 4]}, (4, 3)),
        ({"auto_pad": "SAME_LOWER", "strides": [2, 3]}, (4, 3)),
    ],
)
def test_openvinos_own_forms_against_openvino(attributes, plane, has_free_sizes):
    draw = Draw(0)
    inputs = {
        "X": draw.normal(1, 4, 8, 9),
        "offset": draw.normal(1, 24, *plane).round(),  # Its border differs between pixels.
        "W": draw.normal(6, 4 // attributes.get("group", 1), 3, 2),
        "mask": draw.normal(1, 12, *plane),
    }
    name = "org.openvinotoolkit::DeformableConv2D"
    model = foreign_model(name, inputs, {**attributes, "deformable_groups": 2})
    core, feed = openvino.Core(), {key: x for key, x in inputs.items() if key != "W"}
    theirs = core.read_model(model.SerializeToString())
    expected = core.compile_model(theirs, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(feed)[0]
    for entry in model.graph.input if has_free_sizes else ():
        for axis in (2, 3):
            entry.type.tensor_type.shape.dim[axis].dim_param = f"{entry.name}_{axis}"
    assert_converts(model, expected, feed)


def test_shapes_settle_the_order_of_openvinos_pads():
    attributes = {**OPENVINO, "group": 2, "deformable_groups": 3}
    model = foreign_model("org.openvinotoolkit::DeformableConv2D", V1_INPUTS, attributes)
    assert_converts(model, V1.eager(), V1_INPUTS)


def test_paddles_node_gets_the_offset_group_that_it_omits():
    attributes = {key: value for key, value in V2.attributes.items() if key != "offset_group"}
    model = foreign_model("::DeformConv", V2.inputs, attributes, opset=19)
    model.ir_version = 9
    assert_converts(model, V2.eager(), V2.inputs)


def attention_inputs(dtype):
    given = simple_case("DeformAttention").given()
    tables = {"shapes": given.pop("shapes").astype(dtype), "starts": np.array([0, 20], dtype)}
    return {"X": given.pop("X"), **tables, **given}


@pytest.mark.parametrize("constants", [(), ("shapes", "starts")])
@pytest.mark.parametrize(
    ("name", "dtype", "opset", "attributes"),
    [
        ("mmdeploy::MMCVMultiScaleDeformableAttention", np.int64, 11, {"im2col_step": 64}),
        ("::MultiscaleDeformableAttnPlugin_TRT", np.int32, 12, {"version": "1", "namespace": ""}),
        ("nvidia::MultiscaleDeformableAttnPlugin_TRT", np.int64, 17, {}),
    ],
)
def test_attention(name, dtype, opset, attributes, constants):
    model = foreign_model(name, inputs := attention_inputs(dtype), attributes, opset, constants)
    expected = simple_case("DeformAttention").eager()
    if "TRT" in name:
        expected = expected.reshape(2, 5, 3, 8)
    else:
        model.graph.output[0].type.tensor_type.shape.dim.pop()
    assert_converts(model, expected, inputs)


def test_attention_whose_levels_start_elsewhere():
    inputs = {**attention_inputs(np.int64), "starts": np.array([6, 0])}
    model = foreign_model(
        "::MMCVMultiScaleDeformableAttention", inputs, {}, 11, ("shapes", "starts")
    )
    with pytest.raises(ValueError, match=r"its levels start at \[6, 0\], expected \[0, 20\]"):
        ortdeform.optimize(model)


@pytest.mark.parametrize("removed", [{}, {"remove_center": 1}])
def test_dcnv3(removed):
    pairs = {"kernel": [3, 5], "stride": [2, 1], "pad": [1, 2], "dilation": [1, 2]}
    settings = {"group": 3, "offset_scale": 2.0}
    ours = {"kernel_shape": [3, 5], "strides": [2, 1], "pads": [1, 2] * 2, "dilations": [1, 2]}
    cases = (
        conv_v3_case(seed, **ours, **settings, softmax=0, **{"remove_center": 0, **removed})
        for seed in range(9)
    )
    case = next(case for case in cases if case.inputs["mask"] is not None)
    theirs = {
        f"{name}_{axis}": n for name in pairs for axis, n in zip("hw", pairs[name], strict=True)
    }
    theirs |= {"group_channels": case.inputs["X"].shape[3] // 3, "im2col_step": 256}
    model = foreign_model("mmdeploy::TRTDCNv3", case.inputs, {**theirs, **settings, **removed})
    assert_converts(model, case.eager(), case.inputs)
