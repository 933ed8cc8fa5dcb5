"""A forward and a backward pass of the convolution in PyTorch, beside torchvision's. Linux only."""

import functools
import multiprocessing
import time
from collections.abc import Callable

import torch
import torchvision
import typer
from torch import Tensor

from network_models import IMAGE_SHAPE, residual_backbone
from ortdeform.bench.layers import Layer, read_layers
from ortdeform.bench.report import print_comparison, print_markdown
from ortdeform.bench.timing import best_times, describe_machine
from ortdeform_torch import deform_conv2d
from ortdeform_torch.operators import deform_conv
from scaling import peak_resident_bytes

_KERNELS = {"ortdeform": deform_conv2d, "torchvision": torchvision.ops.deform_conv2d}
_SMALL_LAYERS = [
    Layer("8 x 64 x 16 x 16", 8, 64, 64, 16, 16, 3, 1, 1, 1, 1, 1, 1),
    Layer("8 x 32 x 16 x 16, 4 offset groups", 8, 32, 32, 16, 16, 3, 1, 1, 1, 1, 4, 1),
]


def step(kernel: Callable[..., Tensor], layer: Layer, inputs: list[Tensor | None]) -> list[Tensor]:
    x, weight, offset, bias, mask = inputs
    output = kernel(x, offset, weight, bias, layer.stride, layer.pad, layer.dilation, mask)
    leaves = [tensor for tensor in inputs if tensor is not None]
    return [output.detach(), *torch.autograd.grad(output.square().sum(), leaves)]


def time_layer(layer: Layer) -> tuple[dict[str, float], float]:
    """Each kernel's seconds, and the largest relative error of the output or a gradient."""
    arrays = layer.random_inputs().values()
    inputs = [None if a is None else torch.tensor(a, requires_grad=True) for a in arrays]
    steps = {name: functools.partial(step, f, layer, inputs) for name, f in _KERNELS.items()}
    results = zip(*(run() for run in steps.values()), strict=True)
    error = max(((ours - theirs).norm() / theirs.norm()).item() for ours, theirs in results)
    return best_times(steps, rounds=2), error


def train_network(kernel: str, threads: int) -> tuple[float, int]:
    """The seconds of a step on two pictures, and what it adds to the process at its peak."""
    torch.set_num_threads(threads)
    if kernel == "torchvision":
        vars(deform_conv)["convolve"] = _KERNELS[kernel]
    model, images = (
        residual_backbone(torchvision.models.resnet50()),
        torch.randn(2, *IMAGE_SHAPE[1:]),
    )
    before, start = peak_resident_bytes(), time.perf_counter()
    model(images).square().mean().backward()
    return time.perf_counter() - start, peak_resident_bytes() - before


def main(threads: int = 2) -> None:
    torch.set_num_threads(threads)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_processes:
        networks = {n: fresh_processes.apply(train_network, (n, threads)) for n in _KERNELS}
    results = {layer.name: time_layer(layer) for layer in [*_SMALL_LAYERS, *read_layers()]}
    print_comparison(describe_machine(threads), {n: times for n, (times, _) in results.items()})
    print(f"The largest relative error is {max(error for _, error in results.values()):.0e}.")
    rows = [[n, f"{seconds:.1f}", f"{size / 1e6:.0f}"] for n, (seconds, size) in networks.items()]
    print_markdown("A step of ResNet-50 with DCNv2", ["Kernel", "Seconds", "MB"], rows)


if __name__ == "__main__":
    typer.run(main)
