import os
import stat
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from typer.testing import CliRunner

import ortdeform
from cases import assert_close, simple_conv
from graphs import plugin_nodes, run_stock
from ortdeform.cli import app
from ortdeform.storage import models

CASE = simple_conv(has_bias=False, has_mask=False, group_outputs=8)
FEED = {name: CASE.inputs[name] for name in ("X", "offset")}
SHIFT = np.linspace(-1, 1, 8 * 7 * 9, dtype=np.float32).reshape(8, 7, 9)
EXPECTED = np.maximum(CASE.eager(), 0) + SHIFT


def mmcv_model():
    model = parser.parse_model("""<ir_version: 6, opset_import: ["" : 11, "mmcv" : 1]>
        network (float[n,6,7,9] X, float[n,18,7,9] offset) => (float[n,8,7,9] Y) {
            shift = Constant <value = float {0}> ()
            [layer] C = mmcv.MMCVDeformConv2d <stride = 1, padding = 1, dilation = 1> (X, offset, W)
            R = Relu (C)
            [last] Y = Add (R, shift)
        }""")
    model.graph.initializer.append(numpy_helper.from_array(CASE.inputs["W"], "W"))
    model.graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(SHIFT))
    model.doc_string, model.graph.doc_string, model.producer_name = "Of", "Zoë", "hers"
    onnx.helper.set_model_props(model, {"classes": "cat, dog"})
    return model


def save(path, **options):
    path.parent.mkdir(exist_ok=True)
    onnx.save(mmcv_model(), path, **options)
    return path


def save_with_data(path, **options):
    return save(path, save_as_external_data=True, convert_attribute=True, **options)


def optimize(*arguments):
    return CliRunner().invoke(app, ["optimize", *map(str, arguments)])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_it_reports_its_work_and_keeps_the_rest(tmp_path):
    result = optimize(save(tmp_path / "in.onnx"), out := tmp_path / "modèle optimisé.onnx")
    assert result.exit_code == 0
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in result.output.splitlines()]
    assert ["converted", "mmcv::MMCVDeformConv2d 'layer'", "to ortdeform::DeformConv"] in rows
    assert ["fused", "ortdeform::DeformConv 'layer'", "with ReLU"] in rows
    assert ["converted", "the model", "from opset 11 to 19"] in rows

    before, after = mmcv_model(), onnx.load(out)
    assert [node.name for node in after.graph.node[1:]] == ["layer", "last"]
    for field in ("doc_string", "producer_name", "metadata_props"):
        assert getattr(after, field) == getattr(before, field)
    for field in ("name", "doc_string", "input", "output"):
        assert getattr(after.graph, field) == getattr(before.graph, field)
    assert_close(run_stock(out, FEED)[0], EXPECTED)
    assert "Nothing needed converting" in optimize(out, out).output


def test_it_says_why_something_was_left(tmp_path):
    onnx.save(CASE.astype(np.float64).model(domain=""), path := tmp_path / "wide.onnx")
    assert "its type is DOUBLE" in optimize(path, path).output
    model = mmcv_model()
    model.graph.output.add(name="C")
    onnx.save(model, path)
    assert "the convolution's result is also read elsewhere" in optimize(path, path).output


def test_standard(tmp_path):
    path = save(tmp_path / "model.onnx")
    assert optimize(path, path, "--standard").exit_code == 0
    assert [opset.domain for opset in onnx.load(path).opset_import] == [""]
    assert_close(run_stock(path, FEED)[0], EXPECTED)


@pytest.mark.parametrize("in_one_file", [True, False])
def test_external_data_goes_with_the_model(tmp_path, in_one_file):
    source = save_with_data(tmp_path / "in" / "model.onnx", all_tensors_to_one_file=in_one_file)
    out = tmp_path / "out.onnx"
    assert optimize(source, out).exit_code == 0
    for file in source.parent.iterdir():
        file.unlink()
    assert (tmp_path / "out.onnx.data").stat().st_size >= CASE.inputs["W"].nbytes
    assert_close(run_stock(out, FEED)[0], EXPECTED)


def test_in_place_it_spares_data_that_a_copy_still_reads(tmp_path):
    path = save_with_data(tmp_path / "model.onnx", location="model.onnx.data")
    (copy := tmp_path / "copy.onnx").write_bytes(path.read_bytes())
    path.chmod(0o600)
    assert "model.onnx.1.data" in optimize(path, path).output
    assert plugin_nodes(path) == ["DeformConv"]
    for file in (path, tmp_path / "model.onnx.1.data") if os.name == "posix" else ():
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
    for file in (path, copy):
        assert_close(ortdeform.session(file).run(None, FEED)[0], EXPECTED)


@pytest.mark.parametrize("saver", [save, save_with_data])
def test_a_full_disk_loses_nothing(tmp_path, monkeypatch, saver):
    path = saver(tmp_path / "model.onnx")
    before, write = contents(tmp_path), Path.write_bytes

    def write_half(self, data):
        write(self, data[: len(data) // 2])
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(Path, "write_bytes", write_half)
    result = optimize(path, path)
    assert (result.exit_code, result.output) == (1, "Error: [Errno 28] No space left on device\n")
    assert contents(tmp_path) == before


def test_a_large_models_temporary_copy_goes_with_its_session(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "_MAX_INLINE_BYTES", 1000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    session = ortdeform.session(source := save(tmp_path / "in.onnx"))
    assert len(list(tmp_path.iterdir())) == 2
    del session
    assert list(tmp_path.iterdir()) == [source]


def test_a_model_too_large_for_one_file_gets_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "_MAX_INLINE_BYTES", 1000)
    source = save(tmp_path / "in.onnx")
    assert_close(ortdeform.session(source).run(None, FEED)[0], EXPECTED)
    out = tmp_path / "out.onnx"
    assert optimize(source, out).exit_code == 0
    assert (tmp_path / "out.onnx.data").exists()
    assert_close(run_stock(out, FEED)[0], EXPECTED)
