"""The choice of an instruction set on other x86 processors, under QEMU."""

import subprocess
import sys

import pytest

from ortdeform import _kernels

# The module alone, since NumPy may need more of a processor than we do.
CODE = "import _kernels; print(*_kernels.instruction_sets())"


@pytest.mark.parametrize(
    ("processor", "expected"),
    [
        ("Haswell", "avx2 sse4 sse2"),
        *((f"Haswell,-{lacking}", "sse4 sse2") for lacking in ("f16c", "fma", "bmi2", "xsave")),
        ("Nehalem", "sse4 sse2"),
        ("core2duo", "sse2"),
    ],
)
def test_a_set_needs_each_of_its_features(processor, expected):
    command = ["qemu-x86_64", "-cpu", processor, sys.executable, "-S", "-c", CODE]
    folder = _kernels.__file__.rpartition("/")[0]
    assert subprocess.check_output(command, cwd=folder, text=True).split() == expected.split()
