import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper, parser

import ortdeform
from cases import assert_close, simple_conv
from graphs import plugin_nodes, standard_convolutions

HEADER = '<ir_version: 9, opset_import: ["" : 19, "local" : 1]>'
FUNCTION = '<domain: "local", opset_import: ["" : 19, "local" : 1]>'
INPUTS = "{0}[2,6,7,9] X, {0}[5,6,3,3] W, {0}[2,18,7,9] offset"
CASE = simple_conv(has_bias=False, has_mask=False)


def assert_runs_like_stock(model, feed):
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    for actual, wanted in zip(ortdeform.session(model).run(None, feed), expected, strict=True):
        assert_close(actual, wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_converts_without_touching_its_argument_and_only_once(dtype):
    model = simple_conv(constants=("W", "B")).astype(dtype).model(domain="")
    helper.set_model_props(model, {"author": "Zoë"})
    before = model.SerializeToString()

    optimized = ortdeform.optimize(model)
    assert model.SerializeToString() == before
    assert plugin_nodes(optimized) == ["DeformConv"]
    assert optimized.metadata_props == model.metadata_props
    assert optimized.ir_version == model.ir_version

    again = ortdeform.optimize(optimized)
    assert again == optimized
    assert again is not optimized


def test_converts_inside_subgraphs():
    model = parser.parse_model(f"""{HEADER}
        g ({INPUTS.format("float")}, bool flag) => (float[2,5,7,9] Y) {{
            Y = If (flag) <
                then_branch = a () => (float[2,5,7,9] A) {{
                    A = DeformConv <pads = [1,1,1,1]> (X, W, offset)
                }},
                else_branch = b () => (float[2,5,7,9] B) {{
                    back = Neg (offset)
                    B = DeformConv <pads = [1,1,1,1]> (X, W, back)
                }}>
        }}""")
    assert plugin_nodes(ortdeform.optimize(model)) == ["DeformConv"] * 2
    for flag in (True, False):
        assert_runs_like_stock(model, {**CASE.feed(), "flag": np.array(flag)})


def test_converts_inside_nested_functions_by_the_type_at_each_call():
    model = parser.parse_model(f"""{HEADER}
        g ({INPUTS.format("float")}) => (float[2,5,7,9] Y, double[2,5,7,9] Z) {{
            Y = local.Outer <margin = [1,1,1,1]> (X, W, offset)
            X64 = Cast <to = 11> (X)
            W64 = Cast <to = 11> (W)
            offset64 = Cast <to = 11> (offset)
            wide = local.Outer <margin = [1,1,1,1]> (X64, W64, offset64)
            Z = local.Unrelated (wide)
        }}
        {FUNCTION} Outer <margin> (x, w, o) => (y) {{
            y = local.Inner <pads: ints = @margin> (x, w, o)
        }}
        {FUNCTION} Inner <pads> (x, w, o) => (y) {{ y = DeformConv <pads: ints = @pads> (x, w, o) }}
        {FUNCTION} Unrelated (x) => (y) {{ y = Neg (x) }}""")
    optimized = ortdeform.optimize(model)
    assert plugin_nodes(optimized) == ["DeformConv"]
    assert len(standard_convolutions(optimized)) == 1
    assert [function.name for function in optimized.functions] == ["Unrelated", "DeformConv"]
    assert ortdeform.optimize(optimized) == optimized
    assert_runs_like_stock(model, CASE.feed())


def test_float64_stays_standard_and_runs():
    case = CASE.astype(np.float64)
    model = case.model(domain="")
    assert ortdeform.optimize(model) == model
    assert_close(ortdeform.session(model).run(None, case.feed())[0], case.eager(), 1e-10)


def test_three_spatial_axes_stay_standard():
    model = parser.parse_model(f"""{HEADER}
        g (float[1,2,4,4,4] X, float[2,2,1,1,1] W, float[1,3,4,4,4] offset) => (float[] Y) {{
            Y = DeformConv (X, W, offset)
        }}""")
    assert ortdeform.optimize(model) == model


def test_sparse_initializers_survive():
    model = CASE.model(domain="")
    weights = CASE.inputs["W"]
    values = numpy_helper.from_array(weights.flatten(), "W")
    indices = numpy_helper.from_array(np.arange(weights.size), "where")
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, weights.shape))
    del model.graph.input[1]
    assert_runs_like_stock(model, {name: CASE.inputs[name] for name in ("X", "offset")})


def test_a_newer_domain_and_an_unknown_precision_are_refused():
    model = CASE.model()
    with pytest.raises(ValueError, match="precision is 'int4'"):
        ortdeform.optimize(model, precision="int4")
    model.opset_import[1].version = 2
    with pytest.raises(ValueError, match="version 2 of the ortdeform operators"):
        ortdeform.optimize(model)


def test_shapes_stay_known_around_our_node():
    optimized = ortdeform.optimize(CASE.model(domain=""))
    shape = optimized.graph.output[0].type.tensor_type.shape
    assert [dim.dim_value for dim in shape.dim] == [2, 5, 7, 9]
