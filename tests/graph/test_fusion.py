"""Each rewrite where it must fire and where it must not, against stock ONNX Runtime."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torchvision
from onnx import numpy_helper, parser
from torch import nn

import ortdeform
from cases import Draw, assert_close
from graphs import all_nodes, run_stock
from networks import with_random_offsets
from ortdeform_torch import DeformConv2d, export

DRAW = Draw(0)
FEED = {
    "X": DRAW.normal(2, 4, 5, 5),
    "offset": DRAW.normal(2, 18, 5, 5),
    "Z": DRAW.normal(2, 27, 5, 5),
    "given": DRAW.normal(5),
}
CONSTANTS = {
    **{name: DRAW.normal(5) for name in ("B", "gain", "shift", "mean")},
    "W": DRAW.normal(5, 4, 3, 3, deviation=0.2),
    "variance": np.abs(DRAW.normal(5)) + 0.5,
    "column": DRAW.normal(5, 1, 1),
    "scalar": np.float32(1.5),
    **{f"i{value}": np.array([value]) for value in (0, 1, 2, 9, 18, 27)},
    "sizes": np.array([18, 9]),
    "other_sizes": np.array([9, 18]),
}
CONV = "DeformConv <pads = [1,1,1,1]>"
NORM = "BatchNormalization <epsilon = 0.25>"


def model_of(body, outputs=("Y",)):
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in FEED.items())
    results = ", ".join(f"float[?,?,?,?] {name}" for name in outputs)
    header = '<ir_version: 9, opset_import: ["" : 19]>'
    model = parser.parse_model(f"{header} g ({inputs}) => ({results}) {{ {body} }}")
    used = {value.name for node in all_nodes(model) for value in node.inputs if value}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(CONSTANTS[name]), name)
        for name in CONSTANTS
        if name in used
    )
    return model


def remaining(model):
    """The operators that `optimize` leaves beside ours. The results must be unchanged."""
    optimized = ortdeform.optimize(model)
    onnx.checker.check_model(optimized)
    assert ortdeform.optimize(optimized) == optimized
    assert [o.name for o in optimized.graph.output] == [o.name for o in model.graph.output]
    expected = run_stock(model, FEED)
    unfused = ortdeform.optimize(optimized, standard=True)
    stock = [run_stock(form, FEED) for form in (optimized, unfused)]
    for results in (ortdeform.session(optimized).run(None, FEED), *stock):
        for actual, wanted in zip(results, expected, strict=True):
            assert_close(actual, wanted)
    return sorted(node.op_type for node in all_nodes(optimized) if node.domain != "ortdeform")


@pytest.mark.parametrize("bias", ["", ", B"])
@pytest.mark.parametrize(
    "after",
    [
        f"Y = {NORM} (C, gain, shift, mean, variance)",
        f"same = Identity (gain) Y = {NORM} (C, same, shift, mean, variance)",
        "Y = Relu (C)",
        f"N = {NORM} (C, gain, shift, mean, variance) Y = Relu (N)",
        "M = Mul (C, column) A = Add (column, M) Y = Relu (A)",
        "Y = Mul (scalar, C)",
    ],
)
def test_what_follows_is_folded_in(bias, after):
    assert remaining(model_of(f"C = {CONV} (X, W, offset{bias}) {after}")) == []


@pytest.mark.parametrize(
    ("after", "outputs", "left"),
    [
        ("Y = Relu (C)", ["Y", "C"], ["Relu"]),
        ("R = Relu (C) Y = Add (R, C)", ["Y"], ["Add", "Relu"]),
        (f"Y = {NORM} (C, gain, shift, mean, variance)", ["Y", "C"], ["BatchNormalization"]),
        (f"Y = {NORM} (C, given, shift, mean, variance)", ["Y"], ["BatchNormalization"]),
        (f"N = {NORM} (C, gain, shift, mean, variance) Y = Relu (N)", ["N", "Y"], ["Relu"]),
        ("R = Relu (C) Y = Mul (R, column)", ["Y"], ["Mul"]),
        ("Y = Mul (C, gain)", ["Y"], ["Mul"]),  # That broadcasts along the width.
        ("Y = Mul (C, C)", ["Y"], ["Mul"]),
        ("Y = LeakyRelu (C)", ["Y"], ["LeakyRelu"]),
    ],
)
def test_what_must_stay(after, outputs, left):
    assert remaining(model_of(f"C = {CONV} (X, W, offset, B) {after}", outputs)) == left


def test_a_value_that_a_branch_reads_is_kept_and_a_branchs_own_nodes_fuse():
    model = model_of(f"""
        C = {CONV} (X, W, offset)
        yes = Constant <value = bool {{1}}> ()
        Y = If (yes) <
            then_branch = a () => (float[?,?,?,?] A) {{
                D = {CONV} (X, W, offset)
                A = {NORM} (D, gain, shift, mean, variance)
            }},
            else_branch = b () => (float[?,?,?,?] R) {{ R = Relu (C) }}>""")
    assert remaining(model) == ["Constant", "If", "Relu"]


def test_shared_weights_are_not_changed():
    body = f"C = {CONV} (X, W, offset, B) Y = Mul (C, column) D = {CONV} (X, W, offset, B)"
    assert remaining(model_of(body, ["Y", "D"])) == []


def test_weights_that_a_caller_can_set_are_not_folded():
    model = model_of(f"C = {CONV} (X, W, offset) Y = Mul (C, column)")
    model.graph.input.append(onnx.helper.make_tensor_value_info("W", 1, [5, 4, 3, 3]))
    assert remaining(model) == ["Mul"]


def test_folding_reads_external_data(tmp_path):
    body = f"C = {CONV} (X, W, offset) Y = {NORM} (C, gain, shift, mean, variance)"
    onnx.save(model_of(body), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert [node.op_type for node in ortdeform.optimize(tmp_path / "m.onnx").graph.node] == [
        "DeformConv"
    ]
    assert_close(
        ortdeform.session(tmp_path / "m.onnx").run(None, FEED)[0],
        run_stock(tmp_path / "m.onnx", FEED)[0],
    )


def test_a_scale_that_would_overflow_float16_is_not_folded():
    model = parser.parse_model("""<ir_version: 9, opset_import: ["" : 19]>
        g (float16[1,1,2,2] X, float16[1,2,2,2] offset) => (float16[1,1,2,2] Y) {
            C = DeformConv (X, W, offset) Y = Mul (C, W) }""")
    model.graph.initializer.append(numpy_helper.from_array(np.float16([[[[300]]]]), "W"))
    assert [node.op_type for node in ortdeform.optimize(model).graph.node] == ["DeformConv", "Mul"]


MASKED = f'M = Sigmoid (L) Y = {CONV} (X, W, O, "", M)'
THIRDS = "P, Q, L = Split <axis = 1, num_outputs = 3> (Z)"


@pytest.mark.parametrize(
    "cut",
    [
        "O, L = Split <axis = 1> (Z, sizes)",
        f"{THIRDS} O = Concat <axis = 1> (P, Q)",
        "O = Slice (Z, i0, i18, i1) L = Slice (Z, i18, i27, i1, i1)",
    ],
)
def test_the_masks_split_and_sigmoid_are_folded_in(cut):
    assert remaining(model_of(f"{cut} {MASKED}")) == []


@pytest.mark.parametrize(
    ("cut", "outputs"),
    [
        ("O, L = Split <axis = 1> (Z, sizes)", ["Y", "M"]),
        ("O, L = Split <axis = 1> (Z, sizes)", ["Y", "O"]),
        ("L, O = Split <axis = 1> (Z, other_sizes)", ["Y"]),
        (f"{THIRDS} O = Concat <axis = 1> (Q, P)", ["Y"]),
        (f"{THIRDS} O = Concat <axis = 1> (P, Q)", ["Y", "Q"]),
        ("O = Slice (Z, i0, i18, i1) L = Slice (Z, i9, i18, i1)", ["Y"]),
        ("O = Slice (Z, i0, i18, i1) L = Slice (Z, i9, i27, i1, i2)", ["Y"]),
        ("O = Slice (Z, i0, i18, i1) N = Neg (Z) L = Slice (N, i18, i27, i1)", ["Y"]),
        ("P, L = Split <axis = 1> (Z, sizes) O = Mul (P, scalar)", ["Y"]),
    ],
)
def test_other_cuts_are_left(cut, outputs):
    assert "Sigmoid" in remaining(model_of(f"{cut} {MASKED}", outputs))


class ChunkedDcn(nn.Module):
    """DCNv2 as mmcv writes it, before a frozen batch normalisation."""

    def __init__(self, channels):
        super().__init__()
        self.offset = nn.Conv2d(channels, 27, 3, padding=1)
        self.conv = torchvision.ops.DeformConv2d(channels, channels, 3, padding=1)
        self.norm = torchvision.ops.FrozenBatchNorm2d(channels)

    def forward(self, x):
        first, second, logits = torch.chunk(self.offset(x), 3, dim=1)
        return self.norm(self.conv(x, torch.cat([first, second], 1), logits.sigmoid())).relu()


def with_random_statistics(model):
    for buffer in model.buffers():
        if buffer.is_floating_point():
            buffer.uniform_(0.5, 1.5)
    return with_random_offsets(model, 0.02)


FREE = ({0: "n", 2: "h", 3: "w"},)


@pytest.mark.parametrize("dynamo", [True, False])
def test_real_exports_keep_only_convolutions(tmp_path, dynamo):
    ours = DeformConv2d(4, 4, 3, padding=1, bias=False, modulated=True)
    model = with_random_statistics(nn.Sequential(ChunkedDcn(4), ours, nn.BatchNorm2d(4), nn.ReLU()))
    export(model, torch.randn(1, 4, 6, 6), tmp_path / "m.onnx", dynamic_shapes=FREE, dynamo=dynamo)
    assert [node.op_type for node in all_nodes(tmp_path / "m.onnx")] == ["Conv", "DeformConv"] * 2


def nodes_as_run(path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(path) + ".as-run", 3
    ortdeform.session(path, options)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_runtime_still_fuses_the_residual_additions(tmp_path, dynamo):
    stage = torchvision.models.resnet50().layer2[:3]
    for block in stage:
        block.conv2 = DeformConv2d(128, 128, 3, block.conv2.stride, padding=1, modulated=True)
    model = with_random_statistics(nn.Sequential(nn.Conv2d(3, 256, 1), stage))
    export(model, torch.randn(1, 3, 9, 8), tmp_path / "m.onnx", dynamic_shapes=FREE, dynamo=dynamo)
    counts = nodes_as_run(tmp_path / "m.onnx")
    assert (counts["DeformConv"], counts["Add"], counts["Relu"]) == (3, 0, 0)


def test_sizes_that_may_differ_get_no_common_name():
    # At a height of 3 the sum broadcasts 1 row against 3.
    model = parser.parse_model("""<ir_version: 9, opset_import: ["" : 19, "ortdeform" : 1]>
        g (float[1,1,h,4] X, float[1,2,h,4] offset) => (float[] Y)
        <float[1,1,1,1] W = {2}, float[1,1,3,1] tall = {1,1,1}> {
            A = ortdeform.DeformConv (X, W, offset) B = Conv (X, tall)
            S = Add (A, B) Y = Neg (S) }""")
    described = {value.name for value in ortdeform.optimize(model).graph.value_info}
    assert described.isdisjoint({"A", "B"})


@pytest.mark.parametrize("scaled", ["result", "mask"])
@pytest.mark.parametrize(("scale", "is_folded"), [(0.25, True), (1e-4, False), (1e-6, False)])
def test_a_scale_is_folded_into_float16_only_where_the_weights_keep_their_precision(
    scaled, scale, is_folded
):
    body = {
        "result": 'C = DeformConv (X, W, offset, "", mask) Y = Mul (C, s)',
        "mask": 'M = Mul (mask, s) Y = DeformConv (X, W, offset, "", M)',
    }
    model = parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 19]>
        g (float16[1,64,3,3] X, float16[1,18,1,1] offset, float16[1,9,1,1] mask)
        => (float16[1,8,1,1] Y) {{ {body[scaled]} }}""")
    arrays = {"W": Draw(0).normal(8, 64, 3, 3, deviation=0.02), "s": np.array([scale])}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.float16(x), n) for n, x in arrays.items()
    )
    assert (
        "Mul" not in [node.op_type for node in ortdeform.optimize(model).graph.node]
    ) == is_folded


def test_a_batch_normalisation_that_trains_goes_on_training():
    training = "BatchNormalization <training_mode = 1>"
    body = f"""C = {CONV} (X, W, offset) R = Relu (C)
        Y, a, b = {training} (R, gain, shift, mean, variance)"""
    assert remaining(model_of(body)) == ["BatchNormalization"]
