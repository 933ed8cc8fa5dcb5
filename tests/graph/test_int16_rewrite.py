"""The rewrite to int16: what it converts and fuses, and that no result changes."""

import itertools
import logging
import tempfile

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from typer.testing import CliRunner

import ortdeform
from cases import Draw
from graphs import all_nodes, op_types, plugin_nodes, run_stock
from ortdeform import _kernels
from ortdeform.bench.errors import relative_error
from ortdeform.cli import app
from ortdeform.graph import for_other_providers, rewrite, without_cpu_operators
from ortdeform.storage.models import load_model, to_proto

CHANNELS = 32
FEED = {"X": Draw(0).normal(2, CHANNELS, 6, CHANNELS)}  # Any mistaken order of axes could run.

# Each is from a graph and a value to a value.
ACTIVATIONS = {
    "relu": lambda g, x: g("Relu", x),
    "leaky": lambda g, x: g("LeakyRelu", x, alpha=0.3),
    "relu6": lambda g, x: g("Clip", x, 0, 6),
    "hard swish": lambda g, x: g("HardSwish", x),
    "hard swish by parts": lambda g, x: g("Mul", x, g("HardSigmoid", x, alpha=1 / 6)),
    "silu": lambda g, x: g("Mul", g("Sigmoid", x), x),
    "gelu": lambda g, x: g("Gelu", x),
    "traced gelu": lambda g, x: g(
        "Mul", g("Mul", x, g("Add", g("Erf", g("Div", x, 2**0.5)), 1)), 0.5
    ),
    "other gelu": lambda g, x: g(
        "Mul", g("Mul", 0.5, g("Add", 1, g("Erf", g("Mul", x, 0.5**0.5)))), x
    ),
}
NEAR_MISSES = {
    "clip": lambda g, x: g("Clip", x, 0, 5),
    "clip from above": lambda g, x: g("Clip", x, None, 6),
    "hard sigmoid": lambda g, x: g("Mul", x, g("HardSigmoid", x)),
    "quick gelu": lambda g, x: g("Mul", x, g("Sigmoid", g("Mul", x, 1.702))),
    "tanh gelu": lambda g, x: g("Gelu", x, approximate="tanh"),
    "gate that is read": lambda g, x: g("Mul", g.shown(g("Sigmoid", x)), x),
    "result that is read": lambda g, x: g("Relu", g.shown(x)),
    "quotient": lambda g, x: g("Div", x, g("Add", g("Sigmoid", x), 1)),
}


class Graph:
    def __init__(self, seed=0):
        self.draw, self.names = Draw(seed), (f"v{number}" for number in itertools.count())
        self.nodes, self.initializers, self.outputs = [], [], []

    def __call__(self, op_type, *inputs, **attributes):
        names = [x if isinstance(x, str) else "" if x is None else self.constant(x) for x in inputs]
        self.nodes.append(
            helper.make_node(op_type, names, [name := next(self.names)], **attributes)
        )
        return name

    def constant(self, values):
        array = np.asarray(values, np.int64 if isinstance(values, list) else np.float32)
        self.initializers.append(numpy_helper.from_array(array, name := next(self.names)))
        return name

    def shown(self, value):
        self.outputs.append(value)
        return value

    def weights(self, *shape, fan_in=CHANNELS):
        stored = self.constant(self.draw.normal(*shape, deviation=fan_in**-0.5))
        return self.draw.one_of(stored, stored, self("Identity", stored))

    def conv(self, x, outputs=CHANNELS, side=1):
        weights = self.weights(outputs, CHANNELS, side, side, fan_in=CHANNELS * side**2)
        return self(
            "Conv", x, weights, self.draw.maybe(self.weights(outputs)), pads=[side // 2] * 4
        )

    def deformable(self, x):
        weights = self.weights(CHANNELS, CHANNELS, 3, 3, fan_in=9 * CHANNELS)
        return self("DeformConv", x, weights, self("Mul", self.conv(x, 18), 0.2), pads=[1] * 4)

    def linear(self, x):
        return self("MatMul", x, self.weights(CHANNELS, CHANNELS))

    def model(self, *results, opset=20):
        x = helper.make_tensor_value_info("X", onnx.TensorProto.FLOAT, ["n", CHANNELS, "h", "w"])
        names = dict.fromkeys([*results, *self.outputs])
        outputs = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in names]
        graph = helper.make_graph(self.nodes, "g", [x], outputs, self.initializers)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9
        )


def assert_same(actual, expected, most=1e-3):
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        assert relative_error(ours, theirs) < most


def in_int16(model, feed=FEED):
    """The file, once it has given the model's results with and without the plugin."""
    expected, lowered = run_stock(model, feed), ortdeform.optimize(model, precision="int16")
    assert_same(ortdeform.session(lowered).run(None, feed), expected)
    assert_same(run_stock(lowered, feed), expected, 1e-5)
    return lowered


def random_model(seed):
    g, maps = Graph(seed), ["X"]
    draw = g.draw

    def with_channels_last(x):
        return g("Transpose", g.linear(g("Transpose", x, perm=[0, 2, 3, 1])), perm=[0, 3, 1, 2])

    def gemm(x):
        rows, weights = g("Reshape", x, [-1, CHANNELS]), g.weights(CHANNELS, CHANNELS)
        addend = draw.one_of(None, g.weights(CHANNELS), g.weights(1, CHANNELS), rows)
        settings = {"transB": draw.int(0, 1), "alpha": draw.one_of(1.0, 1.0, 0.5)}
        return g("Reshape", g("Gemm", rows, weights, addend, **settings), g("Shape", x))

    layers = [g.conv, lambda x: g.conv(x, side=3), g.deformable, g.linear, with_channels_last, gemm]
    followers = [
        lambda x: g("Add", x, draw.one_of(*maps)),
        lambda x: g("Add", g.conv(draw.one_of(*maps)), x),
        lambda x: g("Add", x, g("GlobalAveragePool", draw.one_of(*maps))),
        lambda x: g("Add", x, x),
        lambda x: g("Add", g.weights(*draw.one_of([CHANNELS], [CHANNELS, 1, 1], [1])), x),
        lambda x: g("Mul", x, 1 + draw.normal(1, CHANNELS, 1, 1, deviation=0.2)),
        lambda x: g("BatchNormalization", x, *np.abs(draw.normal(4, CHANNELS)) + 0.5),
        lambda x: draw.one_of(*ACTIVATIONS.values(), *NEAR_MISSES.values())(g, x),
        lambda x: g("Relu", x),
    ]
    for _ in range(draw.int(2, 5)):
        value = draw.one_of(*layers)(draw.one_of(*maps[-2:]))
        for _ in range(draw.int(0, 3)):
            value = draw.one_of(*followers)(value)
        maps.append(value)
    return g.model(draw.one_of(maps[-1], g("Transpose", maps[-1], perm=[0, 2, 3, 1])))


@pytest.mark.parametrize("seed", range(120))
def test_no_result_changes(seed):
    model = random_model(seed)
    lowered, expected = in_int16(model), run_stock(model, FEED)
    standard = ortdeform.optimize(lowered, standard=True)
    assert not plugin_nodes(standard)
    assert_same(run_stock(standard, FEED), expected, 1e-5)
    assert_same(ortdeform.session(lowered, precision="int16").run(None, FEED), expected)


@pytest.mark.parametrize("layer", ["conv", "deformable", "linear"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_spelling_of_an_activation_is_fused(name, layer):
    g = Graph()
    lowered = in_int16(g.model(ACTIVATIONS[name](g, getattr(g, layer)(g("Mul", "X", 4)))))
    last = all_nodes(lowered)[-1]
    assert last.domain == "ortdeform"
    assert last.attributes.get_int("activation")


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_left(name):
    g = Graph()
    lowered = in_int16(g.model(NEAR_MISSES[name](g, g.conv(g("Mul", "X", 4)))))
    assert not any("activation" in node.attributes for node in all_nodes(lowered))


@pytest.mark.parametrize(
    ("side", "attributes", "is_converted"),
    [
        (2, {"strides": [2, 2]}, True),
        (4, {"strides": [2, 2], "pads": [1] * 4, "dilations": [1, 1], "group": 1}, True),
        (6, {"strides": [3, 3], "pads": [0, 2, 4, 0]}, True),
        (3, {"strides": [2, 2]}, False),
        (4, {"strides": [2, 4]}, False),
        (2, {"strides": [2, 2], "output_padding": [1, 1]}, False),
        (2, {"strides": [2, 2], "group": 2}, False),
    ],
)
def test_a_transposed_convolution(side, attributes, is_converted):
    g = Graph()
    bias = g.weights(5 * attributes.get("group", 1)) if side == 2 else None
    model = g.model(g("ConvTranspose", "X", g.weights(CHANNELS, 5, side, side), bias, **attributes))
    assert plugin_nodes(in_int16(model)) == ["FusedConv"] * is_converted


@pytest.mark.parametrize("opset", [9, 11, 13, 17, 22])
def test_other_opsets(opset):
    g = Graph()
    x = g("Add", g.conv(first := g("Relu", g.conv("X", side=3))), first)
    x = g("Clip", x, min=0.0, max=6.0) if opset < 11 else g("Clip", x, 0, 6)
    x = g("ConvTranspose", g.linear(x), g.weights(CHANNELS, 5, 4, 4), strides=[2, 2], pads=[1] * 4)
    model = g.model(x, opset=opset)
    assert layers_of(in_int16(model), "activation")[:3] == [
        ("FusedConv", 1),
        ("FusedConv", 3),
        ("Linear", 0),
    ]
    assert_same(ortdeform.session(model, precision="int16").run(None, FEED), run_stock(model, FEED))


def residual_block():
    g = Graph()
    first = g("Relu", g.conv("X"))
    return g.model(g("Relu", g("Add", g.conv(g("Relu", g.deformable(first))), first)))


def layers_of(model, *attributes):
    nodes = (node for node in all_nodes(model) if node.domain == "ortdeform")
    return [(n.op_type, *(n.attributes.get_int(name, 0) for name in attributes)) for n in nodes]


def test_a_residual_block_is_our_nodes_alone_and_channels_last_within():
    lowered = in_int16(residual_block())
    assert set(op_types(lowered)) <= {"FusedConv", "FusedDeformConv", "Identity"}
    assert layers_of(lowered, "channels_last_x", "channels_last_residual", "channels_last_y") == [
        ("FusedConv", 0, 0, 1),
        ("FusedConv", 1, 0, 0),
        ("FusedDeformConv", 1, 0, 1),
        ("FusedConv", 1, 1, 0),
    ]
    assert ortdeform.optimize(lowered, precision="int16") == ortdeform.optimize(lowered) == lowered


@pytest.mark.parametrize("order", [("int8", "int16"), ("int16", "int8")])
def test_int8_and_int16_compose(order):
    model = residual_block()
    both = ortdeform.optimize(ortdeform.optimize(model, precision=order[0]), precision=order[1])
    assert [flags[1:] for flags in layers_of(both, "int8", "int16")] == [
        (0, 1),
        (0, 1),
        (1, 1),
        (0, 1),
    ]
    (actual,), (expected,) = ortdeform.session(both).run(None, FEED), run_stock(model, FEED)
    assert 1e-3 < relative_error(actual, expected) < 0.05


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_other_files_keep_their_nodes(precision):
    assert plugin_nodes(ortdeform.optimize(residual_block(), precision=precision)) == ["DeformConv"]


@pytest.mark.parametrize(
    ("passes", "ours"), [([without_cpu_operators], ["DeformConv"]), (for_other_providers(), [])]
)
def test_other_providers_get_standard_layers_back(passes, ours):
    rewrite(model := load_model(in_int16(residual_block())), passes)
    restored = to_proto(model)
    assert plugin_nodes(restored) == ours
    assert op_types(restored).count("Conv") == 3
    assert_same(run_stock(restored, FEED), run_stock(residual_block(), FEED), 1e-5)


@pytest.mark.parametrize(("width", "converted"), [(32, 1), (256, 3)])
def test_only_wide_layers_are_converted_beside_a_depthwise_one(width, converted):
    g = Graph()
    x = g("Relu", g.conv("X", width))
    for shape, group in (((width, width), 1), ((width, 1), width), ((width, width), 1)):
        x = g("Relu", g("Conv", x, g.weights(*shape, 1, 1, fan_in=shape[1]), group=group))
    assert plugin_nodes(in_int16(g.model(x))) == ["FusedConv"] * converted


def test_layers_that_would_not_gain_or_whose_weights_may_change_are_left():
    g = Graph()
    depthwise = g("Conv", "X", g.weights(CHANNELS, 1, 1, 1), group=CHANNELS)
    padded = g("Conv", "X", g.weights(8, CHANNELS, 2, 2), auto_pad="SAME_UPPER")
    settable = g("Conv", "X", default := g.constant(g.draw.normal(8, CHANNELS, 1, 1)))
    model = g.model(
        depthwise, padded, settable, g("MatMul", "X", g("Transpose", "X", perm=[0, 1, 3, 2]))
    )
    model.graph.input.append(helper.make_tensor_value_info(default, onnx.TensorProto.FLOAT, None))
    assert ortdeform.optimize(model, precision="int16") == model


@pytest.mark.skipif(not _kernels.gains_from_int16(), reason="This processor stays in float32")
def test_a_session_in_int16_uses_the_weights_that_its_options_supply():
    g = Graph()
    name = g.constant(g.draw.normal(CHANNELS, CHANNELS, 1, 1))
    model = g.model(g("Mul", g("Conv", "X", name), 2))
    identity = np.eye(CHANNELS, dtype=np.float32)[..., None, None]
    options = onnxruntime.SessionOptions()
    options.add_initializer(name, value := onnxruntime.OrtValue.ortvalue_from_numpy(identity))
    (actual,) = ortdeform.session(model, options, precision="int16").run(None, FEED)
    assert 1e-6 < relative_error(actual, 2 * FEED["X"]) < 1e-3
    del value


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_session_leaves_no_temporary_file_and_needs_none(tmp_path, monkeypatch, is_saved):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    options, saved = onnxruntime.SessionOptions(), tmp_path / "saved.onnx"
    options.optimized_model_filepath, options.log_severity_level = str(saved) * is_saved, 3
    sessions = [ortdeform.session(residual_block(), options, precision="int16")]
    assert list(tmp_path.iterdir()) == [saved] * is_saved
    for opened in sessions + ([ortdeform.session(saved)] if is_saved else []):
        assert_same(opened.run(None, FEED), run_stock(residual_block(), FEED))


def test_a_processor_that_gains_nothing_stays_in_float32_and_says_so(monkeypatch, caplog):
    monkeypatch.setattr(_kernels, "gains_from_int16", lambda: False)
    with caplog.at_level(logging.WARNING, "ortdeform"):
        opened = ortdeform.session(residual_block(), precision="int16")
    assert "gains nothing from int16" in caplog.text
    assert_same(opened.run(None, FEED), run_stock(residual_block(), FEED), 1e-5)


def test_a_precision_that_cannot_be_had_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="expected one of 'float32', 'int16', 'int8'"):
        ortdeform.session(residual_block(), precision="fp16")
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["OtherProvider"])
    with pytest.raises(ValueError, match="only CPUExecutionProvider has, not OtherProvider"):
        ortdeform.session(residual_block(), providers=["OtherProvider"], precision="int16")


def test_the_command_says_what_it_did(tmp_path):
    onnx.save(residual_block(), path := tmp_path / "m.onnx")
    result = CliRunner().invoke(app, ["optimize", str(path), str(path), "--precision", "int16"])
    for words in ("3 of 3 plain layers", "a residual sum", "channels-last", "for CPU hosts"):
        assert words in result.stdout
