"""The kernels on AArch64, under QEMU. `make test-platforms` builds them and sets ORTDEFORM_ARM."""

import functools
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx

# Each is a build's folder and an instruction set, as in build/arm-gcc:neon.
BUILDS = [entry.split(":") for entry in os.environ.get("ORTDEFORM_ARM", "").split()]


def run_on_arm(folder, isa, case):
    def listed(values):
        return " ".join(map(str, [len(values), *values]))

    request = f"{case.op_type} {int('W' in case.constants)} {len(case.attributes)} "
    for name, value in case.attributes.items():
        kind = type(value).__name__
        request += f"{name} {kind} {listed(value) if kind == 'list' else value} "
    content = f"{request}{len(case.given())} ".encode()
    for index, array in enumerate(case.inputs.values()):
        if array is not None:
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            content += f"{index} {kind} {listed(array.shape)}\n".encode() + array.tobytes()

    command = ["qemu-aarch64", "-cpu", "max", f"{folder}/run_nodes", isa]
    sizes, _, values = subprocess.check_output(command, input=content).partition(b"\n")
    return np.frombuffer(values, case.inputs["X"].dtype).reshape([int(n) for n in sizes.split()])


ARM_BACK_ENDS = {
    f"aarch64-{Path(folder).name}-{isa}": functools.partial(run_on_arm, folder, isa)
    for folder, isa in BUILDS
}
