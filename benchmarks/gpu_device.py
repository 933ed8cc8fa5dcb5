"""The device that the GPU scripts run on, and how they time it."""

import statistics
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.profiler import DeviceType, ProfilerActivity, profile

import ortdeform
from cuda_tensors import cuda_kernel
from ortdeform import _kernels
from ortdeform.bench.timing import best_times

PRECISIONS = {"float32": torch.float32, "TF32": torch.float32, "float16": torch.float16}
Name = TypeVar("Name")


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


def cpu_kernel(op_type: str, attributes: Mapping[str, Any], *_: object) -> Callable[..., Tensor]:
    run = getattr(_kernels, op_type)(attributes)
    return lambda inputs, tiling=None: torch.from_numpy(
        run([t if t is None else t.numpy() for t in inputs])
    )


class Gpu:
    device, provider = "cuda", "CUDAExecutionProvider"
    kernel: Callable[..., Callable[..., Tensor]] = staticmethod(cuda_kernel)

    def name(self) -> str:
        return torch.cuda.get_device_name()

    def has_sessions(self) -> bool:
        return ortdeform.info().cuda_problem is None

    def tensors(self, arrays: Mapping[str, Any], precision: str) -> list[Any]:
        def move(array: Any) -> Tensor:
            dtype = PRECISIONS[precision] if array.dtype.kind == "f" else None
            return torch.as_tensor(array, dtype=dtype, device=self.device)

        return [None if array is None else move(array) for array in arrays.values()]

    def seconds(self, engines: Mapping[Name, Callable[[], Any]], calls: int) -> dict[Name, float]:
        """The median time that a call's kernels take, without Python or the gaps between them.

        A CUDA graph cannot time torchvision: it misses what `deform_conv2d` launches on the
        default stream, and `ps_roi_align` synchronises.
        """
        marker = torch.zeros(1, dtype=torch.int32, device=self.device)
        for run in engines.values():  # Libraries choose their algorithms and load their code.
            run()
        torch.cuda.synchronize()
        with profile(activities=[ProfilerActivity.CUDA]) as trace:
            for run in engines.values():
                for _ in range(calls):
                    run()
                    marker.bitwise_not_()
            torch.cuda.synchronize()

        kernels = [event for event in trace.events() if event.device_type == DeviceType.CUDA]
        totals = [0.0]
        for kernel in sorted(kernels, key=lambda event: event.time_range.start):
            if "bitwise_not" in kernel.name:
                totals.append(0.0)
            else:
                totals[-1] += kernel.time_range.elapsed_us() / 1e6
        if len(totals) != calls * len(engines) + 1 or not all(totals[:-1]):
            raise RuntimeError("The profiler lost some kernels")
        return {
            name: statistics.median(totals[index * calls : (index + 1) * calls])
            for index, name in enumerate(engines)
        }


class Rehearsal(Gpu):
    """The CPU in the GPU's place, to try everything else in the scripts."""

    device, provider = "cpu", "CPUExecutionProvider"
    kernel = staticmethod(cpu_kernel)

    def name(self) -> str:
        return "A rehearsal on the CPU"

    def has_sessions(self) -> bool:
        return True

    def seconds(self, engines: Mapping[Name, Callable[[], Any]], calls: int) -> dict[Name, float]:
        return {name: best_times({"": run}, 1, 0)[""] for name, run in engines.items()}
