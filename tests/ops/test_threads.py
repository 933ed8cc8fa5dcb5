"""Work is split for a session's threads, on a host that is made to report 128 processors."""

import os
import subprocess
import sys

import onnxruntime
import pytest

import ortdeform
from cases import simple_conv

MEGABYTE = 2**20


def run_in_an_arena(opener, megabytes):
    """The input is 32 images of 2 MB each, and the output next to nothing."""
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    limit = onnxruntime.OrtArenaCfg(int(megabytes) * MEGABYTE, 1, -1, -1)
    onnxruntime.create_and_register_allocator(memory, limit)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 128 if opener == "all" else 1
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.register_custom_ops_library(ortdeform.library_path())
    case = simple_conv(batch=32, group_inputs=32, size=[120, 120], strides=[60, 60])
    open_session = onnxruntime.InferenceSession if opener == "stock" else ortdeform.session
    open_session(case.model().SerializeToString(), options).run(None, case.feed())


@pytest.fixture(scope="module")
def many_processors(tmp_path_factory):
    library = tmp_path_factory.mktemp("host") / "processors.so"
    source = b"int get_nprocs(void) { return 128; }"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input=source, check=True)
    return {**os.environ, "LD_PRELOAD": str(library), "PYTHONPATH": os.pathsep.join(sys.path)}


@pytest.mark.parametrize(
    ("opener", "megabytes", "fits"), [("one", 5, True), ("stock", 24, True), ("all", 24, False)]
)
def test_scratch_memory_follows_the_hint_or_else_has_a_cap(
    many_processors, opener, megabytes, fits
):
    command = [sys.executable, __file__, opener, str(megabytes)]
    result = subprocess.run(command, env=many_processors, capture_output=True, text=True)
    assert (result.returncode == 0) == fits, result.stderr
    assert ("Available memory" in result.stderr) != fits


if __name__ == "__main__":
    run_in_an_arena(*sys.argv[1:])
