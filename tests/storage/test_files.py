"""No command or function loses a file to one that it writes."""

import os
import shutil
import stat
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from typer.testing import CliRunner

import ortdeform
from graphs import run_stock
from ortdeform.cli import app
from ortdeform_torch import DeformConv2d, ExportError, export
from pictures import SCENES

X = torch.ones(1, 16, 5, 5)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def _users_files(demo_model):
    for model, data in (("m.onnx", "m.onnx.data"), ("other.onnx", "weights.png")):
        onnx.save(onnx.load(demo_model), model, save_as_external_data=True, location=data)
    shutil.copy(SCENES[0], "a.jpg")
    Path("steps.png").write_text("{}")
    np.save("image.npy", np.zeros((3, 64, 64), np.float32))
    Path("link.png").symlink_to("m.onnx.data")
    os.link("m.onnx.data", "hard.png")


@pytest.mark.usefixtures("_users_files")
@pytest.mark.parametrize(
    "out",
    ["m.onnx.data", pytest.param("link.png", marks=pytest.mark.posix), "hard.png", "weights.png"],
)
@pytest.mark.parametrize(
    "line",
    [
        "optimize m.onnx {}",
        "detect m.onnx a.jpg --out {}",
        "plot m.onnx a.jpg --out {}",
        "bench m.onnx --rounds 1 --json {}",
    ],
)
def test_no_models_weights_are_overwritten(line, out):
    before, result = contents(), command(line.format(out))
    assert (result.exit_code, "holds the weights of" in result.stderr) == (1, True)
    assert contents() == before


@pytest.mark.usefixtures("_users_files")
@pytest.mark.parametrize(
    "line",
    [
        "plot m.onnx a.jpg --preprocessing steps.png --out steps.png",
        "bench m.onnx --input image=image.npy --json image.npy",
        "detect m.onnx a.jpg --out m.onnx",
    ],
)
def test_no_input_is_overwritten(line):
    before, result = contents(), command(line)
    assert (result.exit_code, "would overwrite an input" in result.stderr) == (1, True)
    assert contents() == before


@pytest.mark.usefixtures("_users_files")
def test_an_annotated_picture_does_not_replace_an_input():
    shutil.copy(SCENES[1], "a.jpg.boxes.jpg")
    assert command("detect m.onnx a.jpg a.jpg.boxes.jpg --pictures .").exit_code == 1
    assert Path("a.jpg.boxes.jpg").read_bytes() == SCENES[1].read_bytes()


@pytest.mark.usefixtures("_users_files")
@pytest.mark.parametrize("images", ["typo", "steps.png", "empty"])
def test_a_run_that_read_nothing_leaves_earlier_results(images):
    Path("empty").mkdir()
    assert command("detect m.onnx a.jpg --out found.jsonl").exit_code == 0
    before = contents()
    assert command(f"detect m.onnx {images} --out found.jsonl").exit_code == 1
    assert contents() == before


def exported(path, **options):
    layer = DeformConv2d(16, 16, 3)
    return export(layer, X, path, dynamo=False, **options), layer(X).detach().numpy()


def assert_gives(path, expected):
    for results in (ortdeform.session(path).run, lambda _, feed: run_stock(path, feed)):
        np.testing.assert_allclose(results(None, {"input": X.numpy()})[0], expected, atol=1e-5)


@pytest.mark.posix
def test_export_spares_older_data_and_keeps_its_privacy(caplog):
    first, old = exported("m.onnx", external_data=True)
    shutil.copy("m.onnx", "v1.onnx")
    Path("m.onnx").chmod(0o640)
    first.data_path.chmod(0o600)
    second, new = exported("m.onnx", external_data=True)
    assert (first.data_path.name, second.data_path.name) == ("m.onnx.data", "m.onnx.1.data")
    assert "m.onnx.1.data" in caplog.text
    assert [stat.S_IMODE(p.stat().st_mode) for p in (second.path, second.data_path)] == [
        0o640,
        0o600,
    ]
    assert_gives("v1.onnx", old)
    assert_gives("m.onnx", new)


def test_export_refuses_its_labels_and_a_models_data():
    exported("m.onnx", external_data=True)
    Path("labels.txt").write_text("cat")
    before = contents()
    for target in ("labels.txt", "m.onnx.data"):
        with pytest.raises(ExportError, match=f"Cannot write {target}"):
            exported(target, class_names="labels.txt")
    assert contents() == before


@pytest.mark.posix
def test_a_model_written_through_a_link_opens_by_both_names():
    Path("v3").mkdir()
    Path("latest.onnx").symlink_to("v3/model.onnx")
    _, expected = exported("latest.onnx", external_data=True)
    assert Path("latest.onnx").is_symlink()
    for path in ("latest.onnx", "v3/model.onnx"):
        assert_gives(path, expected)
