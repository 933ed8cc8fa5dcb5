"""Time the CUDA kernels beside their peers, and print one Markdown table for each comparison."""

import dataclasses
import functools
import itertools
import statistics
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
import typer
from torch import Tensor

import ortdeform
import ortdeform_torch
from cuda_tensors import Tensors, captured, cuda_kernel
from ortdeform import _kernels
from ortdeform.bench.engines import OURS, PLAIN
from ortdeform.bench.layers import Layer, read_layers
from ortdeform.bench.poolings import POOLINGS, Pooling
from ortdeform.bench.report import print_comparison
from ortdeform.bench.timing import best_times
from ortdeform.graph.helpers.single_node import single_node_model
from ortdeform.library import import_onnxruntime

PRECISIONS = {"float32": torch.float32, "TF32": torch.float32, "float16": torch.float16}
Engines = Mapping[str, Callable[[], Any]]


class Gpu:
    device, provider = "cuda", "CUDAExecutionProvider"
    kernel = staticmethod(cuda_kernel)

    def has_sessions(self) -> bool:
        return ortdeform.info().cuda_problem is None

    def seconds(self, run: Callable[[], Tensor]) -> float:
        """The median of CUDA graph replays, which leaves out each library's Python overhead."""
        graph, _ = captured(run)
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(8)]
        for mark in marks:
            for _ in range(3):
                graph.replay()
            mark.record()
        torch.cuda.synchronize()
        milliseconds: list[float] = [a.elapsed_time(b) / 3 for a, b in itertools.pairwise(marks)]
        return statistics.median(milliseconds) / 1000


class Rehearsal(Gpu):
    """The CPU in the GPU's place, to try everything else in this script."""

    device, provider = "cpu", "CPUExecutionProvider"

    @staticmethod
    def kernel(
        op_type: str, attributes: Mapping[str, Any], constants: Tensors = (), tf32: bool = False
    ) -> Callable[[Tensors], Tensor]:
        run = getattr(_kernels, op_type)(attributes)
        return lambda inputs: torch.from_numpy(run([t if t is None else t.numpy() for t in inputs]))

    def has_sessions(self) -> bool:
        return True

    def seconds(self, run: Callable[[], Tensor]) -> float:
        return best_times({"": run}, rounds=1, turn_seconds=0)[""]


def to_tensors(gpu: Gpu, arrays: Mapping[str, Any], precision: str) -> list[Any]:
    to_device = functools.partial(torch.as_tensor, dtype=PRECISIONS[precision], device=gpu.device)
    return [None if array is None else to_device(array) for array in arrays.values()]


def expect_close(actual: Tensor, expected: Tensor, precision: str) -> None:
    error = float((actual.float() - expected).norm() / expected.norm())
    if not error < (1e-4 if precision == "float32" else 3e-3):
        raise ValueError(f"The relative error in {precision} is {error:.1e}")


def convolution_engines(
    gpu: Gpu, layer: Layer, arrays: Mapping[str, Any], precision: str
) -> Engines:
    x, weight, offset, _, mask = inputs = to_tensors(gpu, arrays, precision)
    kernel = gpu.kernel("DeformConv", layer.attributes(), [None, weight], precision == "TF32")
    window = (layer.stride, layer.pad, layer.dilation)
    wide_mask = None if mask is None else mask.float()
    wide = ortdeform_torch.deform_conv2d(x.float(), offset, weight, None, *window, wide_mask)
    expect_close(kernel(inputs), wide, precision)
    return {
        OURS: lambda: kernel(inputs),
        "torchvision": lambda: torchvision.ops.deform_conv2d(
            x, offset, weight, None, *window, mask
        ),
        PLAIN: lambda: F.conv2d(x, weight, None, *window, layer.group),
    }


def session_engines(gpu: Gpu, layer: Layer, arrays: Mapping[str, Any], precision: str) -> Engines:
    """Ours and ONNX Runtime's own kernel, with inputs and outputs bound on the device."""
    onnxruntime, dtype = import_onnxruntime(), np.float16 if precision == "float16" else np.float32
    inputs = {name: None if a is None else a.astype(dtype) for name, a in arrays.items()}
    model = single_node_model("DeformConv", inputs, layer.attributes(), domain="", constants={"W"})
    providers = [(gpu.provider, {"use_tf32": int(precision == "TF32")})]

    def bound(session: Any) -> Callable[[], Any]:
        binding = session.io_binding()
        for entry in session.get_inputs():
            value = onnxruntime.OrtValue.ortvalue_from_numpy(inputs[entry.name], gpu.device)
            binding.bind_ortvalue_input(entry.name, value)
        binding.bind_output("Y", gpu.device)
        return lambda: session.run_with_iobinding(binding)

    stock = onnxruntime.InferenceSession(model.SerializeToString(), providers=providers)
    return {
        OURS: bound(ortdeform.session(model, providers=providers)),
        "ONNX Runtime": bound(stock),
    }


def pooling_engines(gpu: Gpu, pooling: Pooling, precision: str) -> Engines:
    """torchvision has only the plain forms, which do no more work."""
    x, rois, _ = inputs = to_tensors(gpu, pooling.random_inputs(), precision)
    kernel = gpu.kernel(pooling.op_type, pooling.attributes())
    settings = (x, rois, pooling.bins, pooling.spatial_scale, pooling.samples)
    if pooling.op_type == "DeformRoIPool":
        peer = functools.partial(torchvision.ops.roi_align, *settings, aligned=True)
    else:
        peer = functools.partial(torchvision.ops.ps_roi_align, *settings)
    return {OURS: lambda: kernel(inputs), "torchvision, plain": peer}


def main(
    rehearse: Annotated[bool, typer.Option(help="Run tiny layers on the CPU instead.")] = False,
) -> None:
    gpu, layers, poolings = Gpu(), read_layers(), POOLINGS
    if rehearse:
        gpu = Rehearsal()
        layers = [dataclasses.replace(layer, height=4, width=4) for layer in layers[4::3]]
        poolings = [dataclasses.replace(pooling, rois=2) for pooling in poolings]
    print("A rehearsal on the CPU" if rehearse else torch.cuda.get_device_name())
    torch.backends.cudnn.benchmark = True

    def timed(rows: Iterable[tuple[str, Engines]]) -> dict[str, dict[str, float]]:
        return {name: {k: gpu.seconds(run) for k, run in engines.items()} for name, engines in rows}

    for batch in (1, 8):
        batched = [dataclasses.replace(layer, batch=batch) for layer in layers]
        cases = [(layer, layer.random_inputs()) for layer in batched]
        for precision in PRECISIONS:
            torch.backends.cuda.matmul.allow_tf32 = precision == "TF32"
            torch.backends.cudnn.allow_tf32 = precision == "TF32"
            rows = ((c[0].name, convolution_engines(gpu, *c, precision)) for c in cases)
            print_comparison(f"Convolution, batch {batch}, {precision}", timed(rows))
            if gpu.has_sessions():
                times = (
                    (c[0].name, best_times(session_engines(gpu, *c, precision), 3, 0.01))
                    for c in cases
                )
                print_comparison(f"Sessions, batch {batch}, {precision}", dict(times))
    for precision in ("float32", "float16"):
        rows = ((pooling.name, pooling_engines(gpu, pooling, precision)) for pooling in poolings)
        print_comparison(f"Pooling, {precision}", timed(rows))


if __name__ == "__main__":
    typer.run(main)
