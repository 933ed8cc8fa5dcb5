"""The adapter to the CUDA provider, over the stand-ins in tests/adapter."""

import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def adapter():
    folder = ROOT / "build" / "adapter"
    subprocess.run(["cmake", "-S", ROOT / "tests" / "adapter", "-B", folder], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)

    def run(version=32, form="classic", device=0, use_tf32="default", sizes=()):
        command = [folder / "adapter", *map(str, (version, form, device, use_tf32, *sizes))]
        lines = subprocess.check_output(command, text=True).splitlines()
        return dict(line.split(": ", 1) for line in lines)

    return run


@pytest.mark.parametrize("version", [18, 27, 28])
@pytest.mark.parametrize(
    ("form", "error"), [("classic", "Failed to allocate memory"), ("plugin", "out of memory")]
)
def test_a_full_arena_is_an_error_and_the_next_run_works(adapter, version, form, error):
    seen = adapter(version, form, sizes=[1001, 1000])
    assert (seen["1001 bytes"], seen["1000 bytes"]) == (f"Op: {error}", "fine")
    assert (seen["on the stream"], seen["leaked"]) == ("1", "0")


@pytest.mark.parametrize("form", ["classic", "plugin"])
@pytest.mark.parametrize(
    ("use_tf32", "expected"), [("default", "1"), ("1", "1"), ("0", "0"), ("False", "0")]
)
def test_both_forms_of_the_provider_tell_the_device_and_tf32(adapter, form, use_tf32, expected):
    seen = adapter(form=form, device=1, use_tf32=use_tf32)
    assert (seen["device"], seen["tf32"]) == ("1", expected)


@pytest.mark.parametrize("device", [0, 1])
def test_only_the_chosen_device_gets_a_context(adapter, device):
    seen = adapter(device=device)
    assert (seen["contexts"], seen["the caller's device"]) == (str(device), "0")


def test_a_device_that_is_not_there(adapter):
    assert adapter(device=2)["problem"] == "cudaErrorInvalidDevice"
