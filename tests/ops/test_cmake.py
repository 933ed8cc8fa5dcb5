"""Building the library without Python or CUDA, and each way of finding the headers."""

import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import onnxruntime
import pytest

import ortdeform
from cases import assert_close, simple_conv

ROOT = Path(__file__).parents[2]
HEADERS = ("ONNXRUNTIME", "HIGHWAY")

pytestmark = pytest.mark.skipif(not shutil.which("cmake"), reason="CMake is not installed")


def configure(folder, *options):
    """Return each dependency's include folder."""
    usual = ["-DORTDEFORM_CUDA=OFF", f"-DORTDEFORM_THIRD_PARTY={folder / 'third_party'}"]
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, *usual, *options], check=True)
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
    options = ["-DCMAKE_FIND_USE_CMAKE_ENVIRONMENT_PATH=OFF"]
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


def test_headers_that_were_kept_need_no_download(tmp_path):
    configure(tmp_path / "first", "-DORTDEFORM_FILL_THIRD_PARTY=ON")
    kept = tmp_path / "first" / "third_party"
    found = configure(
        tmp_path / "second", f"-DORTDEFORM_THIRD_PARTY={kept}", "-DORTDEFORM_CONDA=OFF"
    )
    assert found == [kept / "onnxruntime", kept / "highway"]
    assert "Microsoft" in (found[0] / "LICENSE").read_text()
    assert "Apache License" in (found[1] / "LICENSE").read_text()


@pytest.mark.skipif("avx2" not in ortdeform.info().instruction_sets, reason="It needs AVX2")
def test_a_set_that_the_compiler_leaves_out_is_not_chosen(headers, tmp_path):
    """As MSVC leaves out AVX-512. The baseline's kernels would run in its place."""
    main = tmp_path / "main.cc"
    main.write_text("""#include "cpu/isa.cc"
        int main() { return std::puts(Name(ortdeform::cpu::AvailableIsas().front())) < 0; }""")
    options = ["-std=c++17", "-DHWY_DISABLED_TARGETS=(HWY_SSE4-1)", f"-I{headers[1]}", "-I."]
    command = ["c++", *options, main, "core/check.cc", "-o", tmp_path / "main"]
    subprocess.run(command, cwd=ROOT / "ops", check=True)
    assert subprocess.check_output(tmp_path / "main", text=True) == "sse4\n"
