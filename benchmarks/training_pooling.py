"""Time and memory of a forward and a backward pass of the poolings, in PyTorch. Linux only."""

import functools
import multiprocessing
from collections.abc import Callable

import torch
import typer
from torch import Tensor
from torchvision.ops import ps_roi_align, roi_align

from ortdeform.bench.report import milliseconds, print_markdown
from ortdeform.bench.timing import best_times, describe_machine
from ortdeform_torch import DeformRoIPool, deform_psroi_pool, deform_roi_pool
from scaling import peak_resident_bytes

_ROIS, _HEIGHT, _WIDTH, _BINS, _SCALE = 512, 50, 84, 7, 1 / 16
_WINDOW = (_BINS, _SCALE)
Pool = Callable[[Tensor, Tensor, Tensor], Tensor]
_POOLS: dict[str, tuple[int, Pool]] = {
    "roi_align, 2 x 2 samples": (256, lambda x, r, _: roi_align(x, r, *_WINDOW, 2, True)),
    "deform_roi_pool, 2 x 2 samples": (256, lambda x, r, o: deform_roi_pool(x, r, o, *_WINDOW, 2)),
    "DeformRoIPool, 2 x 2 samples": (256, lambda x, r, _: DeformRoIPool(256, *_WINDOW, 2)(x, r)),
    "roi_align, adaptive": (256, lambda x, r, _: roi_align(x, r, *_WINDOW, 0, True)),
    "deform_roi_pool, adaptive": (256, lambda x, r, o: deform_roi_pool(x, r, o, *_WINDOW)),
    "DeformRoIPool, adaptive": (256, lambda x, r, _: DeformRoIPool(256, *_WINDOW)(x, r)),
    "ps_roi_align": (21 * _BINS**2, lambda x, r, _: ps_roi_align(x, r, *_WINDOW, 4)),
    "deform_psroi_pool": (
        21 * _BINS**2,
        lambda x, r, o: deform_psroi_pool(x, r, o, 21, _BINS, _BINS, spatial_scale=_SCALE),
    ),
}


def make_step(name: str, threads: int) -> Callable[[], object]:
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    channels, pool = _POOLS[name]
    x = torch.randn(1, channels, _HEIGHT, _WIDTH, requires_grad=True)
    corners = torch.rand(_ROIS, 2, 2).sort(dim=1).values * torch.tensor([_WIDTH, _HEIGHT]) / _SCALE
    rois = torch.cat([torch.zeros(_ROIS, 1), corners.flatten(1)], dim=1)
    offset = torch.randn(_ROIS, 2, _BINS, _BINS, requires_grad=True)
    return lambda: pool(x, rois, offset).square().sum().backward()


def step_bytes(name: str, threads: int) -> int:
    step = make_step(name, threads)
    before = peak_resident_bytes()
    step()
    return peak_resident_bytes() - before


def main(threads: int = 2) -> None:
    times = best_times({name: make_step(name, threads) for name in _POOLS}, rounds=3)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_processes:
        measure = functools.partial(fresh_processes.apply, step_bytes)
        rows = [
            [n, milliseconds(t), f"{measure((n, threads)) / 1e6:.0f}"] for n, t in times.items()
        ]
    print_markdown(describe_machine(threads), ["Forward and backward", "Milliseconds", "MB"], rows)


if __name__ == "__main__":
    typer.run(main)
