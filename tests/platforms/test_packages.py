"""Installed outside the checkout, as a user would. `make dist` builds the wheel."""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from ortdeform import Detector
from pictures import SCENES
from servers import served

ROOT = Path(__file__).parents[2]


def install(folder, requirement, *options):
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    subprocess.run([folder / "env/bin/pip", "install", "-q", requirement, *options], check=True)
    return folder / "env" / "bin"


def run(folder, *command):
    return subprocess.check_output(command, cwd=folder, text=True)


@pytest.fixture
def wheel():
    (path,) = (ROOT / "dist").glob("*manylinux*.whl")
    return path


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo(wheel, tmp_path, source):
    url = wheel.as_uri() if source == "wheel" else f"git+file://localhost{ROOT}"
    programs = install(tmp_path, f"ortdeform[cpu,torch] @ {url}")
    output = run(tmp_path, programs / "ortdeform", "demo")
    assert f"loaded {tmp_path / 'env'}" in output
    assert (tmp_path / "demo-output" / "detections.png").is_file()


def test_production_needs_no_pytorch(wheel, demo_model, tmp_path):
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
    (archive,) = (ROOT / "dist").glob("*.tar.gz")
    with tarfile.open(archive) as files:
        assert not [name for name in files.getnames() if "/build/" in name or name.endswith(".so")]
