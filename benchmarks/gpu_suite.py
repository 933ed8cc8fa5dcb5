"""Build, test, sanitize and time the CUDA kernels on this machine's GPU, with no network.

It needs nvcc, CMake, and this Python with the project's dependencies, PyTorch, pytest, pybind11 and
scikit-build-core. `make headers` gathers the headers beforehand, where there is a network.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SITE = ROOT / "build" / "gpu" / "site"
TOTAL_SECONDS = 570

PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--maxfail=10"]
KERNEL_TESTS = [
    f"tests/ops/test_{name}.py"
    for name in ("parity", "odd_values", "references", "cuda_kernels", "real_gpu")
]
SANITIZED_TESTS = "ragged_tiles or no_place or past_the_batch or degenerate"


def steps(rehearse: bool) -> dict[str, list[str]]:
    back_end = "emulated_large" if rehearse else "real_gpu_tensors"
    sanitized = [*PYTEST, *KERNEL_TESTS, "-k", f"{back_end} and ({SANITIZED_TESTS})"]

    def sanitizer(tool: str) -> list[str]:
        prefix = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        return sanitized if rehearse else [*prefix, "--kernel-name", "kns=ortdeform", *sanitized]

    def script(name: str) -> list[str]:
        return [sys.executable, f"benchmarks/gpu_{name}.py", *(["--rehearse"] * rehearse)]

    check = "import ortdeform._kernels as k, sys; sys.exit(k.cuda_problem() or None)"
    return {
        "Build": [
            *(sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-index"),
            *("--no-deps", "--no-build-isolation", "--target", str(SITE), "."),
            f"--config-settings=build-dir={SITE.parent / 'cmake'}",
            "--config-settings=cmake.define.ORTDEFORM_CUDA=ON",
        ],
        **({} if rehearse else {"Device": [sys.executable, "-c", check]}),
        "Check": [sys.executable, "-c", "from ortdeform.cli import app; app(['check'])"],
        "Parity": [*PYTEST, *KERNEL_TESTS, "-k", back_end if rehearse else "real_gpu"],
        "Timing": script("timing"),
        "Network": script("network"),
        "memcheck": sanitizer("memcheck"),
        "racecheck": sanitizer("racecheck"),
        "Sweep": script("sweep"),
        "CPU threads": script("host_threads"),
    }


def run_step(command: list[str], seconds: float) -> tuple[bool, str]:
    environment = {
        **os.environ,
        "PYTHONPATH": str(SITE),
        "PYTHONUNBUFFERED": "1",
    }
    if command[0] == "compute-sanitizer":  # Otherwise a stray access lands in PyTorch's cache.
        environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    try:
        result = subprocess.run(
            command,
            cwd=ROOT,
            env=environment,
            timeout=seconds,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except subprocess.TimeoutExpired as error:
        return False, f"{(error.output or b'').decode(errors='replace')}\nOut of time."
    except FileNotFoundError:
        return False, f"{command[0]} is not on PATH."
    return result.returncode == 0, result.stdout.decode(errors="replace")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/gpu-results.md"))
    parser.add_argument("--rehearse", action="store_true", help="do all that needs no GPU")
    options = parser.parse_args()
    options.out.parent.mkdir(parents=True, exist_ok=True)

    deadline, failed = time.monotonic() + TOTAL_SECONDS, []
    with options.out.open("w", buffering=1) as results:
        for name, command in steps(options.rehearse).items():
            start = time.monotonic()
            passed, output = run_step(command, deadline - start)
            verdict = (
                f"{name}: {'passed' if passed else 'FAILED'} in {time.monotonic() - start:.0f} s"
            )
            results.write(f"# {verdict}\n\n{output}\n")
            print(verdict if passed else f"{verdict}\n{output[-3000:]}", flush=True)
            failed += [] if passed else [name]
            if not passed and name in ("Build", "Device"):
                break
    print(f"Wrote {options.out}")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
