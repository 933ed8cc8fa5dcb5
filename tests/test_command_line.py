"""What the `ortdeform` command says about itself."""

import tomllib
from pathlib import Path

import onnx
import pytest
from typer.main import get_command
from typer.testing import CliRunner

from cases import simple_conv
from ortdeform.cli import app

ROOT = get_command(app)


def test_the_version():
    with (Path(__file__).parents[1] / "pyproject.toml").open("rb") as file:
        version = tomllib.load(file)["project"]["version"]
    result = CliRunner().invoke(app, ["--version"])
    assert (result.exit_code, result.output) == (0, f"ortdeform {version}\n")


@pytest.mark.parametrize("command", [ROOT, *ROOT.commands.values()], ids=lambda it: it.name)
def test_each_command_and_option_is_described(command):
    assert [part.name for part in (command, *command.params) if not part.help] == []


def test_a_name_that_the_output_cannot_encode_is_escaped(tmp_path):
    """As in a pipe on Windows."""
    onnx.save(simple_conv().model(domain=""), path := tmp_path / "模型.onnx")
    result = CliRunner(charset="cp1252").invoke(app, ["optimize", str(path), str(path)])
    assert (result.exit_code, r"\u6a21\u578b.onnx" in result.output) == (0, True)
