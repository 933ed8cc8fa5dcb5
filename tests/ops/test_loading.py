"""The library in a host that has nothing else of ours."""

import subprocess
import sys

import ortdeform

HOST = """
import ctypes, gc, os, sys, onnxruntime

def is_loaded(path):
    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.GetModuleHandleW(os.path.basename(path)))
    return bool(ctypes.CDLL(None).dlopen(os.fsencode(path), os.RTLD_LAZY | os.RTLD_NOLOAD))

print(is_loaded(sys.argv[1]))
onnxruntime.SessionOptions().register_custom_ops_library(sys.argv[1])
gc.collect()
print(is_loaded(sys.argv[1]))
"""


def test_it_outlives_the_options_that_loaded_it():
    command = [sys.executable, "-c", HOST, ortdeform.library_path()]
    assert subprocess.check_output(command, text=True).split() == ["False", "True"]
