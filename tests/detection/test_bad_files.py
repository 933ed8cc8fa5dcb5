"""Each command says in one line what is wrong with a file, and writes nothing."""

import shutil
import socket
from pathlib import Path

import onnx
import pytest
from typer.testing import CliRunner

from cases import simple_conv
from ortdeform.cli import app
from pictures import SCENES

SCENE = str(SCENES[0])
COMMANDS = {
    "optimize": lambda model, out: ["optimize", model, out],
    "bench": lambda model, out: ["bench", model, "--rounds", "1", "--json", out],
    "detect": lambda model, out: ["detect", model, SCENE, "--out", out],
    "plot": lambda model, out: ["plot", model, SCENE, "--out", out],
    "serve": lambda model, out: ["serve", model, "--port", "0"],
}


def without_its_data(path, keep=None):
    model = simple_conv(constants=("W",)).model(domain="")
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    data = path.with_name("weights")
    data.unlink() if keep is None else data.write_bytes(data.read_bytes()[:keep])


def from_the_future(path):
    model = simple_conv().model()
    model.opset_import[1].version = 2
    onnx.save(model, path)


MODELS = {
    "missing": (lambda path: None, "No such file"),
    "a folder": (Path.mkdir, "is a folder"),
    "empty": (Path.touch, "not an ONNX model"),
    "truncated": (
        lambda p: p.write_bytes(simple_conv().model().SerializeToString()[:99]),
        "cut short",
    ),
    "a picture": (lambda path: shutil.copy(SCENE, path), "not an ONNX model"),
    "missing data": (without_its_data, "weights, which is missing"),
    "truncated data": (lambda path: without_its_data(path, keep=9), "weights, which is cut short"),
    "newer": (from_the_future, "version 2 of the ortdeform operators"),
}


@pytest.fixture
def refusal(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def invoke(arguments):
        before = sorted(tmp_path.rglob("*"))
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        (line,) = (result.stderr + capfd.readouterr().err).splitlines()
        assert (result.exit_code, sorted(tmp_path.rglob("*"))) == (1, before)
        return line

    return invoke


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("command", COMMANDS)
def test_a_bad_model(refusal, command, model):
    write, cause = MODELS[model]
    write(Path("mon modèle.onnx"))
    assert cause in refusal(COMMANDS[command]("mon modèle.onnx", "out.png"))


@pytest.mark.parametrize("out", ["nowhere/out.png", ".", "/proc/out.png", "/dev/null"])
@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "serve"])
def test_an_unwritable_output(refusal, demo_model, command, out):
    assert f"Cannot write {Path(out)}" in refusal(COMMANDS[command](str(demo_model), out))


@pytest.mark.posix
def test_an_unwritable_demo_folder(refusal):
    assert "/proc/demo" in refusal(["demo", "--out", "/proc/demo"])


@pytest.mark.posix
def test_a_port_in_use(refusal, demo_model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert "already in use" in refusal(["serve", str(demo_model), "--port", port])


@pytest.mark.parametrize("command", ["optimize", "detect", "plot"])
def test_paths_with_spaces_and_accents(demo_model, tmp_path, command):
    out = tmp_path / "à voir.png"
    assert CliRunner().invoke(app, COMMANDS[command](str(demo_model), str(out))).exit_code == 0
    assert out.stat().st_size > 0
