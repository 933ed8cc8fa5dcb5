"""No GPU kernel serves a model before it has matched the CPU's on that very device."""

import threading
from collections.abc import Collection

from ..runtime.providers import CPU, CUDA
from .cases import device_cases
from .trial import Trial, error_of, limit_for

_WAY_ON = (
    "To go on with standard nodes, run `ortdeform optimize --standard IN OUT`, and open OUT with "
    "`onnxruntime.InferenceSession`. Please report this with what `ortdeform check` prints."
)
_passed: set[tuple[str, int, bool]] = set()
_lock = threading.Lock()


def expect_right_kernels(op_types: Collection[str], device: int, use_tf32: bool) -> None:
    """Each operator is tried once in a process, for each device and setting."""
    with _lock:
        untried = {name for name in op_types if (name, device, use_tf32) not in _passed}
        if not (cases := untried and [c for c in device_cases() if c.op_type in untried]):
            return
        expected = Trial(cases, CPU).run()
        try:
            actual = Trial(cases, (CUDA, {"device_id": device, "use_tf32": int(use_tf32)})).run()
        except Exception as error:  # ONNX Runtime's exceptions have no common base.
            raise ValueError(
                f"A small trial of the CUDA kernels failed on GPU {device}: {error}. {_WAY_ON}"
            ) from error
        for case, ours, reference in zip(cases, actual, expected, strict=True):
            if (share := error_of(ours, reference)) > limit_for(case, use_tf32):
                raise ValueError(
                    f"On GPU {device}, {case.op_type} ({case.name}) differs from the CPU's result "
                    f"by {share:.2g} of its largest value, and so is not used. {_WAY_ON}"
                )
        _passed.update((name, device, use_tf32) for name in untried)
