"""Time the CUDA kernels beside their peers, and print one Markdown table for each comparison."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
import typer
from torch import Tensor

import ortdeform
import ortdeform_torch
from gpu_cases import Rehearse, batches, layers, poolings, sample_sums
from gpu_device import PRECISIONS, Gpu, Rehearsal, allow_tf32, cpu_kernel
from ortdeform.bench.engines import OURS, PLAIN
from ortdeform.bench.layers import Layer
from ortdeform.bench.poolings import Pooling
from ortdeform.bench.report import print_comparison
from ortdeform.bench.sample_sums import Attention, ConvV3
from ortdeform.bench.timing import best_times
from ortdeform.graph.helpers.single_node import single_node_model
from ortdeform.library import import_onnxruntime

PEER, GRID_SAMPLE = "torchvision", "grid_sample"
# Relative errors. In float16 torchvision rounds its coordinates too, so its limit only tells the
# same function from another.
LIMITS = {
    OURS: {"float32": 1e-4, "TF32": 3e-3, "float16": 3e-3},
    PEER: {"float32": 1e-4, "TF32": 3e-3, "float16": 0.3},
    GRID_SAMPLE: {"float32": 1e-4, "float16": 3e-3},
}
Engines = Mapping[str, Callable[[], Any]]


class Contest(NamedTuple):
    name: str
    engines: Engines
    expected: Mapping[str, Tensor]  # For those engines whose function has a reference.


def checked_errors(contest: Contest, precision: str) -> dict[str, float]:
    errors = {}
    for name, expected in contest.expected.items():
        difference = contest.engines[name]().to(expected) - expected
        error = errors[name] = float(difference.norm() / expected.norm())
        if not error < LIMITS[name][precision]:
            raise ValueError(f"{name} is off by {error:.1e} on {contest.name} in {precision}")
    return errors


def compare(gpu: Gpu, title: str, precision: str, contests: Iterable[Contest]) -> None:
    times = {}
    worst: dict[str, float] = {}
    for contest in contests:
        for name, error in checked_errors(contest, precision).items():
            worst[name] = max(worst.get(name, 0), error)
        times[contest.name] = gpu.seconds(contest.engines, calls=15)
    print_comparison(f"{title}, {precision}", times)
    print("Largest relative error:", ", ".join(f"{name} {e:.1e}" for name, e in worst.items()))


def convolution_contest(
    gpu: Gpu, layer: Layer, arrays: Mapping[str, Any], precision: str
) -> Contest:
    x, weight, *_ = inputs = gpu.tensors(arrays, precision)
    kernel = gpu.kernel("DeformConv", layer.attributes(), [None, weight], precision == "TF32")
    window = (layer.stride, layer.pad, layer.dilation)

    def peer(x: Tensor, weight: Tensor, offset: Tensor, bias: None, mask: Tensor | None) -> Any:
        return torchvision.ops.deform_conv2d(x, offset, weight, bias, *window, mask)

    engines = {
        OURS: lambda: kernel(inputs),
        PEER: lambda: peer(*inputs),
        PLAIN: lambda: F.conv2d(x, weight, None, *window, layer.group),
    }
    doubles: list[Any] = [t if t is None else t.double() for t in inputs]
    return Contest(layer.name, engines, dict.fromkeys([OURS, PEER], peer(*doubles)))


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


def pooling_contest(gpu: Gpu, pooling: Pooling, precision: str) -> Contest:
    """torchvision has only the plain forms, which do no more work. Our CPU kernel is the judge."""
    x, rois, _ = inputs = gpu.tensors(pooling.random_inputs(), precision)
    kernel = gpu.kernel(pooling.op_type, pooling.attributes())
    reference = cpu_kernel(pooling.op_type, pooling.attributes())
    on_host = [tensor.float().cpu() for tensor in inputs]
    expected = {OURS: reference(on_host)}
    settings = (x, rois, pooling.bins, pooling.spatial_scale, pooling.samples)
    if pooling.op_type == "DeformRoIPool":
        peer = functools.partial(torchvision.ops.roi_align, *settings, aligned=True)
        expected[PEER] = reference(on_host[:2])
    else:  # It takes as many samples, but at other places.
        peer = functools.partial(torchvision.ops.ps_roi_align, *settings)
    return Contest(pooling.name, {OURS: lambda: kernel(inputs), PEER: peer}, expected)


def sample_sum_contest(gpu: Gpu, layer: Attention | ConvV3, precision: str) -> Contest:
    """Beside the PyTorch form, which is what runs without a library's compiled extension."""
    inputs = gpu.tensors(layer.random_inputs(), precision)
    kernel = gpu.kernel(layer.op_type, layer.attributes())

    def peer(x: Tensor, *others: Any) -> Tensor:
        if isinstance(layer, Attention):
            return ortdeform_torch.deform_attention(x, *others)
        return ortdeform_torch.deform_conv_v3(
            x, others[0], others[1], padding=1, groups=layer.groups
        )

    expected = peer(*(t.double() if t.is_floating_point() else t for t in inputs))
    engines = {OURS: lambda: kernel(inputs), GRID_SAMPLE: lambda: peer(*inputs)}
    return Contest(layer.name, engines, dict.fromkeys(engines, expected))


def main(rehearse: Rehearse = False) -> None:
    gpu = Rehearsal() if rehearse else Gpu()
    print(f"{gpu.name()}, PyTorch {torch.__version__}, torchvision {torchvision.__version__}")
    torch.backends.cudnn.benchmark = True

    for batch, cases in batches(layers(rehearse)):
        for precision in PRECISIONS:
            allow_tf32(precision == "TF32")
            contests = (convolution_contest(gpu, *case, precision) for case in cases)
            compare(gpu, f"Convolution, batch {batch}", precision, contests)
            if gpu.has_sessions():
                times = (
                    (c[0].name, best_times(session_engines(gpu, *c, precision), 3, 0.01))
                    for c in cases
                )
                print_comparison(f"Sessions, batch {batch}, {precision}", dict(times))
    for precision in ("float32", "float16"):
        contests = (pooling_contest(gpu, pooling, precision) for pooling in poolings(rehearse))
        compare(gpu, "Pooling", precision, contests)
        contests = (sample_sum_contest(gpu, layer, precision) for layer in sample_sums(rehearse))
        compare(gpu, "Attention and DCNv3", precision, contests)


if __name__ == "__main__":
    typer.run(main)
