"""`ortdeform bench`. No test here depends on how long anything takes."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from PIL import Image
from typer.testing import CliRunner

from cases import fused, simple_conv, simple_pooling
from ortdeform import _kernels
from ortdeform.bench import standard
from ortdeform.bench.errors import BoxError, TensorError, error_between
from ortdeform.bench.layers import read_layers
from ortdeform.bench.poolings import POOLINGS
from ortdeform.bench.sample_sums import Attention, ConvV3
from ortdeform.cli import app
from pictures import SCENES


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        result = CliRunner().invoke(
            app,
            ["bench", "--rounds", "1", "--json", "out.json", *arguments],
            catch_exceptions=False,
        )
        return result, json.loads(
            (tmp_path / "out.json").read_text()
        ) if not result.exit_code else None

    return invoke


def test_a_model_with_and_without_the_plugin(bench):
    model = fused(simple_conv(constants=("W", "B"))).model()
    model.graph.node[0].name = "a|b [red]"
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "height"
    onnx.save(model, "m.onnx")
    result, times = bench("m.onnx", "--input", "X=2x6x7x9")
    assert times["inputs"] == {"X": [2, 6, 7, 9], "offset": [2, 27, 7, 9]}
    assert min(times["with_plugin"], times["without_plugin"]) > 0
    (node,) = times["nodes"]
    assert (node["name"], node["op_type"], node["share"]) == ("a|b [red]", "DeformConv", 1)
    assert r"| a\|b [red] | DeformConv |" in result.stdout


def test_each_precision_with_its_error(bench):
    onnx.save(
        simple_conv(group_inputs=64, group_outputs=32, constants=("W", "B")).model(), "m.onnx"
    )
    result, times = bench("m.onnx")
    errors = {name: engine["error"]["relative"] for name, engine in times["engines"].items()}
    assert errors["ONNX Runtime"] == 0
    assert max(errors["ortdeform"], errors["OpenVINO"]) < 1e-5 < 1e-3 < errors["ortdeform, int8"]
    if _kernels.gains_from_int16():
        assert 1e-5 < errors["ortdeform, int16"] < 2.5e-4
    assert all(f"| {name} " in result.stdout for name in errors)


def test_a_detector_on_a_picture(bench, demo_model):
    result, times = bench(str(demo_model), "--image", str(SCENES[0]))
    assert times["inputs"] == {"image": [3, *Image.open(SCENES[0]).size[::-1]]}
    error = times["engines"]["ortdeform"]["error"]
    assert error["kept"] == error["boxes"] > 0
    assert f"{error['boxes']} boxes, within" in result.stdout


def test_boxes_are_compared_by_label_and_not_by_rank():
    def found(labels, *corners):
        boxes = np.float32([[x, x, x + 9, x + 9] for x in corners])
        return {"boxes": boxes, "scores": np.ones(len(boxes)), "labels": np.array(labels)}

    def decode(outputs, size):
        return list(outputs.values())

    actual, expected = found([1, 0, 0], 20.25, 0, 40), found([0, 1, 2, 0], 0, 20, 40, 60)
    assert error_between(actual, expected, decode, {"image": (3, 99, 99)}) == BoxError(4, 2, 0.25)

    batch = {name: np.stack([array, array]) for name, array in expected.items()}
    assert error_between(batch, batch, decode, {"image": (2, 3, 99, 99)}) == TensorError(0)


def test_a_model_that_only_the_plugin_can_run(bench):
    case = simple_pooling("DeformRoIPool")
    model = case.model()
    next(entry for entry in model.opset_import if not entry.domain).version = 22
    onnx.save(model, "m.onnx")
    np.save("rois.npy", case.inputs["rois"])
    result, times = bench("m.onnx", "--input", "rois=rois.npy")
    assert times["without_plugin"] is None
    assert "cannot run" in result.stdout


def test_the_standard_layers(bench, monkeypatch):
    layers = [replace(layer, height=6, width=5) for layer in read_layers()[4::4]]
    monkeypatch.setattr(standard, "read_layers", lambda: layers)
    monkeypatch.setattr(
        standard, "POOLINGS", [replace(pooling, rois=3) for pooling in POOLINGS[::4]]
    )
    levels = ((5, 4), (2, 3))
    attentions = [Attention("encoder", levels, batch=2), Attention("decoder", levels, queries=3)]
    monkeypatch.setattr(standard, "ATTENTIONS", attentions)
    monkeypatch.setattr(standard, "CONVOLUTIONS_V3", [ConvV3("stage", 4, 5, groups=3, batch=2)])
    result, times = bench()
    assert list(times["convolution"]["basicvsr"]) == [
        "ortdeform",
        "ONNX Runtime",
        "OpenVINO",
        "plain Conv",
    ]
    assert list(times["pooling"]["PS, 300 RoIs"]) == ["ortdeform", "OpenVINO"]
    for row in (*times["attention"].values(), times["DCNv3"]["stage"]):
        assert list(row) == ["ortdeform", "ONNX Runtime", "OpenVINO"]
    assert result.stdout.count("Geometric mean") == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.onnx"], "No such file or directory: 'missing.onnx'"),
        (["m.onnx", "--input", "image=1x2"], "expected NAME=... for one of ['X', 'W', 'offset',"),
        (["m.onnx", "--input", "X=large"], "expected a shape such as"),
        (["m.onnx", "--input", "X=1x2"], "Invalid rank for input: X"),
        (["m.onnx", "--json", "m.onnx"], "would overwrite an input"),
        (["m.onnx", "--json", "nowhere/out.json"], "in a folder that exists"),
        (["--input", "X=1"], "--input needs a model"),
        (["--image", "a.jpg"], "--image needs a model"),
        (["m.onnx", "--image", "a.jpg", "--input", "X=1"], "choose one"),
        (["m.onnx", "--image", "a.jpg"], "expected one input"),
    ],
)
def test_bad_arguments_give_one_line(bench, arguments, message):
    onnx.save(simple_conv().model(), "m.onnx")
    result, _ = bench(*arguments)
    assert result.exit_code == 1
    assert message in result.stderr.strip().splitlines()[-1]
