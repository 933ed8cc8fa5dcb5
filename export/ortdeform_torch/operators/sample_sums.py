"""Weighted sums of bilinear samples, which deformable attention and DCNv3 both are."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .node import widen

_OFF_THE_MAP = -9.0


def sum_samples(maps: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    """From `[N, H, W, M, D]`, (x, y) in pixels as `[N, Q, M, P, 2]`, and `[N, Q, M, P]`, to
    `[N, Q, M, D]` in float32 at least."""
    batch, height, width, heads, _ = maps.shape
    maps = widen(maps)
    size = places.new_tensor([width, height])
    places = torch.where((places > -1) & (places < size), places, _OFF_THE_MAP)
    grid = ((2 * places + 1) / size - 1).to(maps.dtype).transpose(1, 2).flatten(0, 1)
    samples = F.grid_sample(maps.permute(0, 3, 4, 1, 2).flatten(0, 1), grid, align_corners=False)
    sums = (samples * weights.transpose(1, 2).flatten(0, 1)[:, None]).sum(-1)
    return torch.unflatten(sums, 0, (batch, heads)).permute(0, 3, 1, 2)
