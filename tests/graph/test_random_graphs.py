"""No rewrite changes a result: random graphs around our nodes, against stock ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ortdeform
from cases import Draw
from graphs import plugin_nodes

CHANNELS = 4
PADS = {"pads": [1] * 4}


class RandomGraph:
    """Each seed draws one network, in two spellings that mean the same.

    The reference is at opset 19 and has standard nodes. The other may be older, with mmcv's.
    """

    def __init__(self, seed, is_reference):
        self.draw, self.names = Draw(seed), (f"v{number}" for number in itertools.count())
        drawn_opset = self.draw.one_of(11, 13, 17, 19, 19, 21)
        self.opset = 19 if is_reference else drawn_opset
        self.nodes, self.initializers, self.inputs, self.overrides = [], [], [], {}
        self.outputs, self.maps = [], ["X"]
        for _ in range(self.draw.int(1, 3)):
            self.maps.append(self.block(self.draw.one_of(*self.maps[-2:])))

    def model(self):
        x = helper.make_tensor_value_info("X", onnx.TensorProto.FLOAT, ["n", CHANNELS, "h", "w"])
        names = dict.fromkeys([self.maps[-1], *self.outputs])
        outputs = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in names]
        graph = helper.make_graph(self.nodes, "g", [x, *self.inputs], outputs, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("mmcv", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9 + (self.opset > 19))

    def node(self, op_type, *inputs, outputs=1, **attributes):
        names = list(itertools.islice(self.names, outputs))
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        return names if outputs > 1 else names[0]

    def maybe_shown(self, value):
        if self.draw.int(0, 7) == 0:
            self.outputs.append(value)
        return value

    def ints(self, *values):
        return self.node("Constant", value=numpy_helper.from_array(np.array(values)))

    def weight(self, make):
        """A constant in any of its forms, or a default that the run replaces."""
        array, other, form = np.float32(make()), np.float32(make()), self.draw.int(0, 9)
        if form < 2:
            return self.node("Constant", value=numpy_helper.from_array(array))
        self.initializers.append(numpy_helper.from_array(array, name := next(self.names)))
        if form == 2:
            self.inputs.append(
                helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape)
            )
            self.overrides[name] = np.asarray(other)
        return self.node("Identity", name) if form == 3 else name

    def normal(self, *shape, deviation=1.0):
        return self.weight(lambda: self.draw.normal(*shape, deviation=deviation))

    def block(self, x):
        if self.draw.int(0, 3) == 0:
            scales = self.weight(lambda: [1, 1, self.draw.one_of(1, 2, 3), self.draw.one_of(1, 2)])
            x = self.node(
                "Resize",
                x,
                self.node("Constant", value=numpy_helper.from_array(np.float32([]))),
                scales,
            )
        y = self.maybe_shown(self.convolution(x))
        for _ in range(self.draw.int(0, 4)):
            y = self.maybe_shown(self.follower(y, x))
        return y

    def convolution(self, x):
        branch = self.node("Conv", x, self.normal(27, CHANNELS, 3, 3, deviation=0.05), **PADS)
        if self.draw.one_of(True, False):
            *halves, logits = (
                self.node("Slice", branch, self.ints(start), self.ints(start + 9), self.ints(1))
                for start in self.draw.one_of((0, 9, 18), (0, 9, 18), (9, 0, 18))
            )
            offset = self.node("Concat", *halves, axis=1)
        elif self.opset < 13:
            offset, logits = self.node("Split", branch, outputs=2, axis=1, split=[18, 9])
        else:
            offset, logits = self.node("Split", branch, self.ints(18, 9), outputs=2, axis=1)
        mask = self.maybe_shown(self.node("Sigmoid", logits))
        if self.draw.one_of(True, False):
            mask = self.node(
                "Mul", mask, self.normal(*self.draw.one_of((1,), (1, 1, 1), (9, 1, 1)))
            )
        weights = self.normal(CHANNELS, CHANNELS, 3, 3, deviation=0.2)
        bias = [self.normal(CHANNELS)] if self.draw.one_of(True, False) else []
        if self.opset >= 19:
            return self.node("DeformConv", x, weights, offset, *(bias or [""]), mask, **PADS)
        settings = {"stride": 1, "padding": 1, "dilation": 1, "domain": "mmcv"}
        return self.node("MMCVModulatedDeformConv2d", x, offset, mask, weights, *bias, **settings)

    def follower(self, y, x):
        kind = self.draw.one_of("norm", "Mul", "Add", "Sub", "Relu", "residual", "shape", "branch")
        if kind == "norm":
            variance = self.weight(lambda: np.abs(self.draw.normal(CHANNELS)) + 0.5)
            rows = (self.normal(CHANNELS) for _ in range(3))
            return self.node("BatchNormalization", y, *rows, variance, epsilon=0.125)
        if kind == "Relu":
            return self.node("Relu", y)
        if kind == "residual":
            skip = self.node("Conv", x, self.normal(CHANNELS, CHANNELS, 1, 1, deviation=0.5))
            return self.node("Add", y, self.draw.one_of(x, skip, y))
        if kind == "shape":
            self.outputs.append(self.node("Cast", self.node("Shape", y), to=onnx.TensorProto.FLOAT))
            return y
        if kind == "branch":
            return self.branch(y)
        constant = self.normal(*self.draw.one_of((1,), (CHANNELS, 1, 1), (1, CHANNELS, 1, 1)))
        return self.node(kind, *self.draw.one_of((y, constant), (constant, y)))

    def branch(self, y):
        outer, branches = (self.nodes, self.outputs), {}
        for name in ("then_branch", "else_branch"):
            self.nodes, self.outputs = [], []
            result = self.node("Relu", self.convolution(y) if name == "then_branch" else y)
            output = helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, None)
            branches[name] = helper.make_graph(self.nodes, name, [], [output])
        self.nodes, self.outputs = outer
        return self.node("If", self.node("Greater", self.normal(1), self.normal(1)), **branches)

    def run(self, opener, model, x):
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, 1
        return opener(model.SerializeToString(), options).run(None, {"X": x, **self.overrides})


@pytest.mark.parametrize("seed", range(150))
def test_results_are_kept_and_the_model_is_not_touched(seed):
    reference, graph = RandomGraph(seed, is_reference=True), RandomGraph(seed, is_reference=False)
    model, draw = graph.model(), Draw(seed)
    x = draw.normal(draw.int(1, 2), CHANNELS, draw.int(1, 6), draw.int(1, 6))
    if seed % 2:  # With fixed sizes, inference knows more.
        model.graph.input[0].CopyFrom(
            helper.make_tensor_value_info("X", onnx.TensorProto.FLOAT, x.shape)
        )
    expected = reference.run(onnxruntime.InferenceSession, reference.model(), x)

    before = model.SerializeToString()
    optimized, standard = (ortdeform.optimize(model, standard=flag) for flag in (False, True))
    assert model.SerializeToString() == before
    assert plugin_nodes(optimized)
    for opener, form in [
        (ortdeform.session, model),
        (ortdeform.session, optimized),
        (onnxruntime.InferenceSession, optimized),
        (onnxruntime.InferenceSession, standard),
    ]:
        for actual, wanted in zip(graph.run(opener, form, x), expected, strict=True):
            assert actual.shape == wanted.shape
            np.testing.assert_allclose(actual, wanted, atol=2e-4 * max(np.abs(wanted).max(), 1))
