"""`session` opens what `InferenceSession` opens, with the same result."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper, parser

import ortdeform
from cases import Draw, assert_close
from graphs import op_types

DRAW = Draw(0)
FEED = {"X": DRAW.normal(1, 8, 6, 6), "offset": DRAW.normal(1, 18, 4, 4)}
WEIGHTS = {"W": DRAW.normal(8, 8, 3, 3), "gain": DRAW.normal(8, 1, 1)}
OTHERS = {name: DRAW.normal(*array.shape) for name, array in WEIGHTS.items()}
VALUES = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in OTHERS.items()}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def network(weights=WEIGHTS):
    model = parser.parse_model("""<ir_version: 9, opset_import: ["" : 19]>
        g (float[1,8,6,6] X, float[1,18,4,4] offset) => (float[1,8,4,4] Y) {
            C = DeformConv (X, W, offset) M = Mul (C, gain) Y = Relu (M) }""")
    model.graph.initializer.extend(map(numpy_helper.from_array, weights.values(), weights))
    return model


def save_with_data(path, weights=WEIGHTS):
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(network(weights), path, save_as_external_data=True, location="data", size_threshold=0)


def assert_opens_alike(source, prepare=lambda options: None):
    results = []
    for opener in (onnxruntime.InferenceSession, ortdeform.session):
        prepare(options := onnxruntime.SessionOptions())
        results.append(opener(source, options).run(None, FEED)[0])
    assert_close(*results)


@pytest.mark.posix
def test_linked_data():
    save_with_data("blobs/m.onnx")
    Path("snapshot").mkdir()
    for name in ("m.onnx", "data"):
        Path("snapshot", name).symlink_to(f"../blobs/{name}")
    os.link("blobs/data", "backup")
    for path in ("snapshot/m.onnx", "blobs/m.onnx"):
        assert_opens_alike(path)
        assert op_types(ortdeform.optimize(path)) == ["DeformConv"]


@pytest.mark.parametrize(
    "location", ["../secret", pytest.param("link", marks=pytest.mark.posix), "absolute"]
)
def test_data_from_outside_the_folder_is_not_read(location):
    save_with_data("model/m.onnx")
    Path("model/data").rename("secret")
    Path("model/link").symlink_to("../secret")
    model = onnx.load("model/m.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location.replace("absolute", str(Path("secret").absolute()))
    Path("model/m.onnx").write_bytes(model.SerializeToString())
    for source in ("model/m.onnx", *[model] * (location == "absolute")):
        with pytest.raises(ValueError, match=r"outside its folder|expected a relative path"):
            ortdeform.optimize(source)


@pytest.mark.parametrize("name", WEIGHTS)
def test_weights_from_the_options_are_the_ones_used(name):
    assert_opens_alike(
        network().SerializeToString(), lambda o: o.add_initializer(name, VALUES[name])
    )
    save_with_data("m.onnx")
    assert_opens_alike("m.onnx", lambda o: o.add_external_initializers([name], [VALUES[name]]))


def test_the_options_can_stand_in_for_the_data_file():
    save_with_data("other/m.onnx", OTHERS)
    content = Path("other/data").read_bytes()
    save_with_data("m.onnx")
    assert_opens_alike(
        "m.onnx",
        lambda o: o.add_external_initializers_from_files_in_memory(
            ["data"], [content], [len(content)]
        ),
    )
    Path("data").unlink()
    assert_opens_alike(
        "m.onnx", lambda o: o.add_external_initializers([*VALUES], [*VALUES.values()])
    )


def test_options_without_weights_lose_no_fusion_and_are_left_as_they_were():
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.enable_profiling = "as-run.onnx", True
    options.log_severity_level = 3
    ortdeform.session(network(), options).end_profiling()
    assert op_types("as-run.onnx") == ["DeformConv"]
    assert (options.log_severity_level, len(list(Path().iterdir()))) == (3, 2)


def test_onnx_runtimes_own_format(caplog):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "m.ort"
    expected = ortdeform.session(network(), options).run(None, FEED)[0]
    for source in ("m.ort", Path("m.ort").read_bytes()):
        assert_close(ortdeform.session(source).run(None, FEED)[0], expected)
    assert not caplog.text
    with pytest.raises(ValueError, match="ONNX Runtime's own format"):
        ortdeform.optimize("m.ort")


def with_a_repeated_initializer(model):
    model.graph.initializer.append(numpy_helper.from_array(OTHERS["W"], "W"))


def with_a_note_in_another_encoding(model):
    model.graph.node[0].doc_string = "????"
    model.ParseFromString(model.SerializeToString().replace(b"????", "模型".encode("gbk")))


def with_a_sparse_constant(model):
    values, indices = map(numpy_helper.from_array, (np.float32([3]), np.array([2])))
    sparse = helper.make_sparse_tensor(values, indices, [8, 1, 1])
    model.graph.node.insert(0, helper.make_node("Constant", [], ["gain"], sparse_value=sparse))
    model.graph.initializer.pop()


@pytest.mark.parametrize(
    "change", [with_a_repeated_initializer, with_a_note_in_another_encoding, with_a_sparse_constant]
)
def test_unusual_files(change, caplog):
    change(model := network())
    assert_opens_alike(model.SerializeToString())
    assert ("opened as it is" in caplog.text) == (change is with_a_sparse_constant)
