"""Installed outside the checkout, as a user would. `make dist` builds the wheel."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import onnxruntime
import pytest

from cases import assert_close, simple_conv
from ortdeform import Detector
from pictures import SCENES
from servers import served

ROOT = Path(__file__).parents[2]


def install(folder, requirement, *options):
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    command = [folder / "env/bin/pip", "install", "-q", "--no-compile", requirement, *options]
    subprocess.run(command, check=True)
    return folder / "env" / "bin"


def run(folder, *command):
    return subprocess.check_output(command, cwd=folder, text=True)


def built(pattern):
    (path,) = (ROOT / "dist").glob(pattern)
    return path


@pytest.fixture
def wheel():
    return built("*manylinux_2_28*.whl")


@pytest.fixture
def only_on_path(tmp_path, monkeypatch):
    def keep(*programs):
        (folder := tmp_path / "path").mkdir()
        for name in programs:
            (folder / name).symlink_to(shutil.which(name))
        monkeypatch.setenv("PATH", str(folder))

    return keep


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo(wheel, tmp_path, source):
    url = wheel.as_uri() if source == "wheel" else f"git+file://localhost{ROOT}"
    programs = install(tmp_path, f"ortdeform[cpu,torch] @ {url}")
    output = run(tmp_path, programs / "ortdeform", "demo")
    assert f"loaded {tmp_path / 'env'}" in output
    assert (tmp_path / "demo-output" / "detections.png").is_file()


def test_production_needs_no_pytorch_and_no_compiler(wheel, demo_model, tmp_path, only_on_path):
    only_on_path()
    programs, expected = (
        install(tmp_path, f"{wheel}[cpu]"),
        Detector(demo_model).describe(SCENES[0]),
    )
    code = """if True:
        import sys, numpy, ortdeform, PIL.Image
        image = numpy.float32(PIL.Image.open(sys.argv[2])).transpose(2, 0, 1) / 255
        print(ortdeform.session(sys.argv[1]).run(["scores"], {"image": image})[0][0])"""
    best = run(tmp_path, programs / "python", "-c", code, demo_model, SCENES[0])
    assert float(best) == pytest.approx(expected["detections"][0]["score"])
    found = run(tmp_path, programs / "ortdeform", "detect", demo_model, SCENES[0])
    assert json.loads(found)["detections"] == expected["detections"]
    for extra, arguments in (("serve", []), ("plot", [SCENES[0]])):
        command = [programs / "ortdeform", extra, demo_model, *arguments]
        refusal = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert refusal.stderr.endswith(f"(ortdeform[{extra}]).\n")

    install(tmp_path, f"{wheel}[cpu,plot,serve]")
    run(tmp_path, programs / "ortdeform", "plot", demo_model, SCENES[0])
    with served(demo_model, python=programs / "python") as (_, client):
        assert client.post("/detect", content=SCENES[0].read_bytes()).json() == expected
    assert "torch" not in run(tmp_path, programs / "pip", "list")


def test_the_source_archive_holds_no_build():
    with tarfile.open(built("*.tar.gz")) as files:
        assert not [name for name in files.getnames() if "/build/" in name or name.endswith(".so")]


def test_the_source_archive_needs_no_conda_client_and_no_download(tmp_path, only_on_path):
    only_on_path("g++", "as", "ld", "ar", "ranlib", "uname")
    # A download would fail on these.
    urls = [
        f"cmake.define.ORTDEFORM_{name}_URL={os.devnull}" for name in ("ONNXRUNTIME", "HIGHWAY")
    ]
    settings = [f"--config-settings={url}" for url in urls]
    programs = install(tmp_path, f"{built('*.tar.gz')}[cpu]", *settings)
    assert "All passed" in run(tmp_path, programs / "ortdeform", "check")


@pytest.mark.parametrize("pattern", ["*.whl", "*.zip"])
def test_the_licences_go_with_the_library(pattern):
    with zipfile.ZipFile(built(pattern)) as archive:
        names = {name.partition("/licenses/")[2] for name in archive.namelist()}
    assert names >= {"LICENSE", "highway/LICENSE", "onnxruntime/LICENSE", "pybind11/LICENSE"}


def test_the_library_alone(tmp_path):
    shutil.unpack_archive(built("*.zip"), tmp_path)
    (library,) = tmp_path.glob("*/libortdeform.so")
    case, options = simple_conv(), onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(library))
    session = onnxruntime.InferenceSession(case.model().SerializeToString(), options)
    assert_close(session.run(None, case.feed())[0], case.eager())
