"""The CUDA kernels' own source, built for the host and run under the sanitizers."""

import contextlib
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pybind11
from filelock import FileLock

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
FOLDER = ROOT / "build" / "emulator" / Path(sys.prefix).name  # Each environment has its Python.


class Device(NamedTuple):
    multiprocessors: int
    shared_bytes: int
    has_tf32: bool


# On one multiprocessor every grid is full, so the widest tiles run and no depth is split.
SMALL = Device(1, 227 << 10, has_tf32=True)
LARGE = Device(132, 227 << 10, has_tf32=True)
TURING = Device(1, 64 << 10, has_tf32=False)


class CrashError(Exception):
    """A sanitizer, or the emulator itself, stopped the kernel. Its report is on stderr."""


class Emulator:
    def __init__(self, folder=FOLDER, root=ROOT):
        options = {
            "ORTDEFORM_ROOT": root,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):  # The tests run in several processes.
            subprocess.run(["cmake", "-S", HERE, "-B", folder, *definitions], check=True)
            subprocess.run(["cmake", "--build", folder, "-j", str(os.cpu_count())], check=True)
        self._folder, self._worker = folder, None

    def run(self, case, device=SMALL, tf32=False, tiling=None, rows=None, last_blocks=None):
        """`rows` lengthens inputs at the front. `last_blocks` gives only the last image."""
        request = {**vars(case), "device": tuple(device), "tf32": tf32, "tiling": tiling}
        return self._ask("run", **request, rows=rows or {}, last_blocks=last_blocks)

    def plans(self, device, attributes, weights_shape, pixels):
        """For float32, TF32 and float16: a tile's two sizes, the splits and the wave efficiency."""
        return self._ask("plans", device=tuple(device), layer=(attributes, weights_shape, pixels))

    def _ask(self, task, **arguments):
        self._worker = self._worker or self._start()
        pickle.dump((task, arguments), self._worker.stdin)
        self._worker.stdin.flush()
        try:
            reply = pickle.load(self._worker.stdout)
        except EOFError:
            self.close()
            raise CrashError from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self):
        if self._worker:
            self._worker.communicate()
        self._worker = None

    def _start(self):
        # AddressSanitizer must be loaded first, and must find the C++ runtime's exceptions.
        runtimes = [
            subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
            for name in ("libasan.so", "libstdc++.so")
        ]
        environment = {
            **os.environ,
            "LD_PRELOAD": " ".join(runtimes),
            "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
            "PYTHONPATH": str(self._folder),
        }
        command = [sys.executable, HERE / "worker.py"]
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        )


def with_planted_fault(folder, source, right, wrong):
    """An emulator of a copy of the kernels, in which one place of one file is changed."""
    for name in ("ops", "cmake"):
        shutil.copytree(ROOT / name, folder / name)
    text = (folder / source).read_text()
    assert text.count(right) == 1
    (folder / source).write_text(text.replace(right, wrong))
    return contextlib.closing(Emulator(folder / "build", folder))
