"""Building the library without Python or CUDA, and each way of finding the headers."""

import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import onnxruntime
import pytest

from cases import assert_close, simple_conv

ROOT = Path(__file__).parents[2]
HEADERS = ("ONNXRUNTIME", "HIGHWAY")

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")


def configure(folder, *options):
    """Return each dependency's include folder."""
    subprocess.run(
        ["cmake", "-S", ROOT, "-B", folder, "-DORTDEFORM_CUDA=OFF", *options], check=True
    )
    lines = (folder / "CMakeCache.txt").read_text().splitlines()
    cache = dict(line.split(":PATH=") for line in lines if ":PATH=" in line)
    return [Path(cache[f"{name}_INCLUDE_DIR"]) for name in HEADERS]


@pytest.fixture(scope="module")
def headers(tmp_path_factory):
    """Found as a user's build would find them."""
    return configure(tmp_path_factory.mktemp("default"))


@pytest.mark.slow
def test_builds_from_archives_laid_out_as_the_makers_releases(headers, tmp_path):
    contents = [(headers[0], "release/include"), (headers[1] / "hwy", "release/hwy")]
    options = ["-DORTDEFORM_CONDA=OFF", "-DCMAKE_FIND_USE_CMAKE_ENVIRONMENT_PATH=OFF"]
    for name, (folder, inside) in zip(HEADERS, contents, strict=True):
        with tarfile.open(tmp_path / f"{name}.tar", "w") as archive:
            archive.add(folder, inside)
        options.append(f"-DORTDEFORM_{name}_URL={tmp_path / name}.tar")
    build = tmp_path / "build"
    assert all(folder.is_relative_to(build / "_deps") for folder in configure(build, *options))
    subprocess.run(["cmake", "--build", build, "-j", str(os.cpu_count())], check=True)
    subprocess.run(["cmake", "--install", build, "--prefix", tmp_path / "installed"], check=True)
    (library,) = tmp_path.glob("installed/lib*/libortdeform.so")

    case, session_options = simple_conv(), onnxruntime.SessionOptions()
    session_options.register_custom_ops_library(str(library))
    session = onnxruntime.InferenceSession(case.model().SerializeToString(), session_options)
    assert_close(session.run(None, case.feed())[0], case.eager())


def test_the_prefix_path_is_honoured_and_old_headers_are_passed_over(headers, tmp_path):
    old, recent = tmp_path / "old" / "include", tmp_path / "recent" / "include"
    (old / "hwy").mkdir(parents=True)
    (old / "hwy" / "highway.h").touch()
    (old / "hwy" / "base.h").write_text("#define HWY_MAJOR 1\n#define HWY_MINOR 0\n")
    shutil.copytree(headers[0], recent / "onnxruntime")
    shutil.copytree(headers[1] / "hwy", recent / "hwy")
    found = configure(tmp_path / "build", f"-DCMAKE_PREFIX_PATH={old.parent};{recent.parent}")
    assert found == [recent / "onnxruntime", recent]
