"""Our CUDA kernels on PyTorch's tensors, with its allocator and its current stream."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ortdeform import _kernels

Tensors = Sequence[Tensor | None]


def _empty(shape: list[int], dtype: str) -> Tensor:
    return torch.empty(shape, dtype=getattr(torch, dtype), device="cuda")


def _place() -> dict[str, int]:
    return {
        "device": torch.cuda.current_device(),
        "stream": torch.cuda.current_stream().cuda_stream,
    }


def cuda_kernel(
    op_type: str, attributes: Mapping[str, Any], constants: Tensors = (), tf32: bool = False
) -> Callable[..., Tensor]:
    """A function of the inputs. Its `tiling` forces a tile's pixels, channels and splits."""
    kernel = getattr(_kernels, f"Cuda{op_type}")(attributes, constants, _empty, **_place())
    return lambda inputs, tiling=None: kernel(inputs, _empty, tf32=tf32, tiling=tiling, **_place())


def captured(run: Callable[[], Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    """A CUDA graph of one call, and the tensor that each replay writes."""
    for _ in range(3):  # Libraries choose their algorithms and load their code before capture.
        run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = run()
    return graph, output
