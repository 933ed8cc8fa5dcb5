"""`ortdeform check`: every case on each instruction set and GPU, against standard operators."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..bench.report import milliseconds, print_markdown
from ..bench.timing import best_times, describe_machine
from ..graph.optimizing import optimize
from ..library import import_onnxruntime
from ..runtime.about import Info
from ..runtime.providers import CPU, CUDA, Provider
from .cases import Case, cpu_cases, device_cases
from .trial import Trial, error_of, limit_for, model_of

_ISA = "ORTDEFORM_ISA"


class BackEnd(NamedTuple):
    name: str
    provider: Provider
    instruction_set: str
    may_use_tf32: bool = False


def run_check(about: Info, device: int) -> bool:
    """Print the results, and say whether all passed."""
    print(describe_machine(threads=2))
    back_ends, on_any = list(_back_ends(about, device)), device_cases()
    rows, failures = [], []
    for index, case in enumerate([*on_any, *cpu_cases()]):
        expected = _reference(case, about)
        rows.append([f"{case.op_type}, {case.name}"])
        for back_end in back_ends:
            if back_end.provider != CPU and index >= len(on_any):
                rows[-1].append("")
                continue
            cell, failure = _try(case, back_end, expected)
            rows[-1].append(cell)
            failures += [f"{rows[-1][0]} on {back_end.name}: {failure}"] * bool(failure)
    header = ["Error; milliseconds", *(back_end.name for back_end in back_ends)]
    print_markdown("The kernels", header, rows)
    print("", *failures or ["All passed."], sep="\n")
    return not failures


def _back_ends(about: Info, device: int) -> Iterator[BackEnd]:
    yield from (BackEnd(name, CPU, name) for name in about.instruction_sets)
    for use_tf32 in (False, True) if about.cuda_problem is None else ():
        provider = CUDA, {"device_id": device, "use_tf32": int(use_tf32)}
        yield BackEnd(
            f"GPU {device}{', TF32' * use_tf32}", provider, about.instruction_set, use_tf32
        )


@contextlib.contextmanager
def _instruction_set(name: str) -> Iterator[None]:
    """For the sessions that are opened meanwhile."""
    with contextlib.ExitStack() as restore:
        if _ISA in os.environ:
            restore.callback(os.environ.update, {_ISA: os.environ[_ISA]})
        restore.callback(os.environ.pop, _ISA)
        os.environ[_ISA] = name
        yield


def _reference(case: Case, about: Info) -> NDArray[np.float32]:
    """ONNX Runtime's own operators in float32. Where it lacks one, our plainest instruction set."""
    exact = case.exact()
    try:
        return Trial([exact], None, optimize(model_of([exact]), standard=True)).run()[0]
    except import_onnxruntime().capi.onnxruntime_pybind11_state.NotImplemented:
        with _instruction_set(about.instruction_sets[-1]):
            return Trial([exact], CPU).run()[0]


def _try(case: Case, back_end: BackEnd, expected: NDArray[np.float32]) -> tuple[str, str | None]:
    """The table's cell, and what is wrong."""
    try:
        with _instruction_set(back_end.instruction_set):
            trial = Trial([case], back_end.provider)
        error, limit = error_of(trial.run()[0], expected), limit_for(case, back_end.may_use_tf32)
        seconds = best_times({"": trial.run}, rounds=1, turn_seconds=0.005)[""]
    except Exception as failure:  # The other cases are still worth reporting.
        return "FAILED", " ".join(str(failure).split())
    if error > limit:
        return f"FAILED: {error:.0e}", f"it is off by {error:.1e}, expected at most {limit:.0e}"
    return f"{error:.0e}; {milliseconds(seconds)}", None
