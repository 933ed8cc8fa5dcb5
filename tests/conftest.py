import contextlib
import functools
import os
import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import ortdeform
from arm import ARM_BACK_ENDS
from cases import run_in_session
from emulator import LARGE, ROOT, SMALL, Emulator
from gpu import GPU_BACK_ENDS
from ortdeform.cli import app

# These two differ from the next only in int16, whose tests have them.
INSTRUCTION_SETS = [
    name for name in ortdeform.info().instruction_sets if name not in ("cascadelake", "avxvnni")
]
EMULATED_DEVICES = {"emulated_small": SMALL, "emulated_large": LARGE}


@pytest.fixture(autouse=True)
def _seed_torch():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def test_data():
    """Third-party models and numbers, which are not part of the repository."""
    if "ORTDEFORM_TEST_DATA" not in os.environ:
        pytest.skip("ORTDEFORM_TEST_DATA does not name a folder of third-party test data")
    return Path(os.environ["ORTDEFORM_TEST_DATA"])


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The folder that `ortdeform demo` fills, and what it prints."""
    folder = tmp_path_factory.mktemp("demo") / "new földer"
    result = CliRunner().invoke(app, ["demo", "--out", str(folder)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return folder, result.output


@pytest.fixture(scope="session")
def demo_model(demo):
    return demo[0] / "detector.onnx"


@pytest.fixture(params=INSTRUCTION_SETS)
def isa(request, monkeypatch):
    monkeypatch.setenv("ORTDEFORM_ISA", request.param)
    return request.param


@pytest.fixture(scope="session")
def emulator():
    if not (sys.platform == "linux" and shutil.which("cmake") and (ROOT / "ops").is_dir()):
        pytest.skip("The CUDA emulator needs Linux, CMake and the kernels' source")
    with contextlib.closing(Emulator()) as built:
        yield built


@pytest.fixture
def cuda_back_end(request):
    """Gives a function that runs a case on the CUDA back end of that name."""

    def choose(name):
        if name in EMULATED_DEVICES:
            run_emulated = request.getfixturevalue("emulator").run
            return functools.partial(run_emulated, device=EMULATED_DEVICES[name])
        return GPU_BACK_ENDS[name]

    return choose


@pytest.fixture(params=[*EMULATED_DEVICES, *GPU_BACK_ENDS])
def run_cuda(request, cuda_back_end):
    return cuda_back_end(request.param)


@pytest.fixture(params=[*INSTRUCTION_SETS, *ARM_BACK_ENDS])
def cpu(request):
    return request.param


@pytest.fixture
def run_cpu(cpu, monkeypatch):
    """Runs a case through a real session, on each instruction set that the machine has."""
    if cpu in ARM_BACK_ENDS:
        return ARM_BACK_ENDS[cpu]
    monkeypatch.setenv("ORTDEFORM_ISA", cpu)
    return run_in_session


@pytest.fixture(params=[*INSTRUCTION_SETS, *EMULATED_DEVICES, *GPU_BACK_ENDS, *ARM_BACK_ENDS])
def run(request, monkeypatch, cuda_back_end):
    """Every back end, in turn."""
    if request.param in ARM_BACK_ENDS:
        return ARM_BACK_ENDS[request.param]
    if request.param not in INSTRUCTION_SETS:
        return cuda_back_end(request.param)
    monkeypatch.setenv("ORTDEFORM_ISA", request.param)
    return run_in_session
