from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import onnxscript.optimizer
import pytest
import torch
import torchvision
from onnx import numpy_helper
from onnxruntime.quantization import QuantFormat, quantize_dynamic, quantize_static
from torch import nn

import ortdeform
from cases import Draw, assert_close
from graphs import op_types, plugin_nodes, run_stock
from unrolling import export_unrolled


class Layer(nn.Module):
    def __init__(
        self, kernel=(3, 3), groups=1, offset_groups=1, modulated=True, bias=True, **window
    ):
        super().__init__()
        taps = offset_groups * kernel[0] * kernel[1]
        self.offset = nn.Conv2d(6, 2 * taps, kernel, **window)
        self.mask = nn.Conv2d(6, taps, kernel, **window) if modulated else None
        self.conv = torchvision.ops.DeformConv2d(6, 12, kernel, groups=groups, bias=bias, **window)
        self.norm = nn.BatchNorm2d(12)

    def forward(self, x):
        mask = self.mask(x).sigmoid() if self.mask else None
        return self.norm(self.conv(x, 4 * self.offset(x), mask)).relu()


def random_layer(draw):
    def pair(*choices):
        return draw.one_of(*choices), draw.one_of(*choices)

    return Layer(
        draw.one_of((1, 1), (3, 3), pair(1, 2, 3, 5)),
        groups=draw.one_of(1, 2, 6),
        offset_groups=draw.one_of(1, 2, 3),
        modulated=draw.one_of(True, False),
        bias=draw.one_of(True, False),
        stride=pair(1, 1, 2, 3),
        padding=pair(0, 1, 2),
        dilation=pair(1, 2),
    )


def as_exported(model, _):
    return model


def folded_by_onnx_runtime(model, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "folded.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "folded.onnx")


def folded_by_onnxscript(model, _):
    return onnxscript.optimizer.optimize(model)


@pytest.mark.parametrize("fold", [as_exported, folded_by_onnx_runtime, folded_by_onnxscript])
@pytest.mark.parametrize("seed", range(16))
def test_random_layers_become_one_node(seed, fold, tmp_path):
    draw = Draw(seed)
    layer, x = random_layer(draw).eval(), torch.randn(draw.int(1, 2), 6, 9, draw.int(9, 14))
    variant = {"use_gathernd": seed % 3 > 0, "enable_openvino_patch": seed % 3 == 2}
    model = fold(export_unrolled(layer, x, draw.one_of(12, 13, 17), **variant), tmp_path)

    optimized = ortdeform.optimize(model)
    onnx.checker.check_model(optimized, full_check=True)
    assert plugin_nodes(optimized) == ["DeformConv"]
    assert set(op_types(optimized)) <= {"Constant", "Conv", "DeformConv", "Mul", "Sigmoid"}
    assert_close(
        ortdeform.session(optimized).run(None, {"x": x.numpy()})[0], layer(x).detach().numpy()
    )


def test_the_modulated_sample(test_data):
    path = test_data / "models" / "modulated.unrolled.onnx"
    feed = {"image": np.random.default_rng(0).random((1, 3, 96, 128), np.float32)}
    optimized = ortdeform.optimize(path)
    assert plugin_nodes(optimized) == ["DeformConv"] * 4
    assert not [op_type for op_type in op_types(optimized) if op_type.startswith("Gather")]
    assert_close(ortdeform.session(path).run(None, feed)[0], run_stock(path, feed)[0])


def test_float16():
    layer, x = Layer(padding=1).eval().half(), torch.randn(1, 6, 9, 9).half()
    model = export_unrolled(layer, x)
    assert plugin_nodes(ortdeform.optimize(model)) == ["DeformConv"]
    actual = ortdeform.session(model).run(None, {"x": x.numpy()})[0]
    assert_close(actual, layer(x).detach().numpy(), 2e-2)


def first(model, op_type):
    return next(node for node in model.graph.node if node.op_type == op_type)


def reflect_the_border(model):
    first(model, "Pad").attribute[0].s = b"reflect"


def drop_a_corner(model):
    first(model, "Sum").input[3] = first(model, "Sum").input[2]


def bend_the_grid(model):
    for node in model.graph.node:
        if node.op_type == "Constant" and len(node.attribute[0].t.dims) == 6:
            grid = numpy_helper.to_array(node.attribute[0].t).copy()
            grid[0, 0, 4, 1, 5, 5] += 1
            node.attribute[0].t.CopyFrom(numpy_helper.from_array(grid))


@pytest.mark.parametrize(
    ("tamper", "cause"),
    [
        (reflect_the_border, "results differ"),
        (drop_a_corner, "results differ"),
        (bend_the_grid, "not regular"),
    ],
)
def test_a_look_alike_is_left_alone(tamper, cause, tmp_path):
    model = export_unrolled(Layer(padding=1).eval(), torch.randn(1, 6, 9, 9))
    tamper(model)
    onnx.save(model, path := tmp_path / "model.onnx")
    (note,) = ortdeform.optimize_file(path, path)
    assert note.action == "left"
    assert cause in note.detail
    assert op_types(path) == op_types(model)


def test_a_value_that_others_read_survives():
    x = torch.randn(1, 6, 9, 9)
    model = export_unrolled(Layer(padding=1).eval(), x)
    model.graph.output.add(name=first(model, "Floor").output[0])
    assert plugin_nodes(ortdeform.optimize(model)) == ["DeformConv"]
    feed = {"x": x.numpy()}
    results = ortdeform.session(model).run(None, feed), run_stock(model, feed)
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)


def test_a_constant_that_varies_is_not_judged_by_a_few_pixels(tmp_path):
    model = export_unrolled(Layer(padding=1).eval(), torch.randn(1, 6, 9, 9))
    (ones := np.ones((9, 9), np.float32))[4, 4] = 1.00001
    model.graph.initializer.append(numpy_helper.from_array(ones, "nearly_ones"))
    first(model, "Sub").input[1], subtrahend = "scaled", first(model, "Sub").input[1]
    scale = onnx.helper.make_node("Mul", [subtrahend, "nearly_ones"], ["scaled"])
    model.graph.node.insert(list(model.graph.node).index(first(model, "Sub")), scale)
    onnx.save(model, path := tmp_path / "model.onnx")
    assert "varies from place to place" in ortdeform.optimize_file(path, path)[0].detail


@pytest.mark.parametrize("tamper", [None, reflect_the_border, drop_a_corner])
def test_a_larger_layer_is_judged_without_running_its_gathers(tamper, monkeypatch):
    model = export_unrolled(Layer((5, 5), padding=2).eval(), torch.randn(2, 6, 40, 50))
    if tamper:
        tamper(model)
    opened, open_session = [], onnxruntime.InferenceSession

    def spy(content, *args):
        opened.extend(op_types(onnx.load_from_string(content)))
        return open_session(content, *args)

    monkeypatch.setattr(onnxruntime, "InferenceSession", spy)
    assert (bool(plugin_nodes(ortdeform.optimize(model))), opened) == (not tamper, ["DeformConv"])


@pytest.mark.parametrize("form", [None, QuantFormat.QDQ, QuantFormat.QOperator])
def test_a_layer_that_quantisation_has_changed_is_reported(form, tmp_path, caplog):
    x, path = torch.randn(1, 6, 9, 9), tmp_path / "model.onnx"
    onnx.save(export_unrolled(Layer(padding=1).eval(), x), path)
    if form is None:
        quantize_dynamic(path, path)
    else:
        feeds = iter([{"x": x.numpy()}])
        quantize_static(path, path, SimpleNamespace(get_next=lambda: next(feeds, None)), form)
    (note,) = (
        n for n in ortdeform.optimize_file(path, tmp_path / "out.onnx") if "unrolled" in n.detail
    )
    assert note.action == "left"
    ortdeform.session(path)
    assert note.detail in caplog.text
