"""What must import without another package, or without its private names."""

import subprocess
import sys

from pages import ROOT


def test_the_helpers_leave_pytorch_to_the_tests_that_need_it():
    folders = ["tests/runtime", "tests/serving", "tests/ops/test_parity.py"]
    code = "import sys, pytest; sys.modules['torch'] = None; sys.exit(pytest.main(sys.argv[1:]))"
    subprocess.run([sys.executable, "-c", code, "--collect-only", *folders], cwd=ROOT, check=True)


def test_torchvision_may_rename_its_private_names():
    code = """
import sys, torchvision
for name, module in list(sys.modules.items()):
    if name.startswith("torchvision"):
        for private in [key for key in vars(module) if key[0] == "_" != key[1:2]]:
            delattr(module, private)
import ortdeform_torch
"""
    subprocess.run([sys.executable, "-c", code], check=True)
