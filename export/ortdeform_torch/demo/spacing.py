"""The paper's effective dilation: the mean distance between a filter's neighbouring samples."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torchvision.ops import box_area

from ..layers import DeformConv2d
from .detector import STRIDE
from .evaluate import SIZES
from .scenes import Scene

PLACES = (*SIZES, "background")


def spacing_of(offset: Tensor) -> Tensor:
    """From a 3 x 3 layer's offsets, `[18, H, W]`, to `[H, W]` in pixels of its map."""
    taps = torch.cartesian_prod(torch.arange(3), torch.arange(3))
    samples = offset.unflatten(0, (3, 3, 2)) + taps.view(3, 3, 2, 1, 1)
    gaps = [samples.diff(dim=axis).norm(dim=2).flatten(0, 1) for axis in (0, 1)]
    return torch.cat(gaps).mean(0)


def places_of(boxes: Tensor, height: int, width: int) -> Tensor:
    """For each pixel of the map, what its centre lies on, as an index into `PLACES`."""
    y, x = STRIDE * torch.arange(height)[:, None] + 0.5, STRIDE * torch.arange(width) + 0.5
    places = torch.full((height, width), len(SIZES))
    sizes = torch.bucketize(box_area(boxes), torch.tensor([*SIZES.values()]))
    for (left, top, right, bottom), size in zip(boxes, sizes, strict=True):
        places[(left <= x) & (x < right) & (top <= y) & (y < bottom)] = size
    return places


def mean_spacings(detector: nn.Module, scenes: Iterable[Scene]) -> list[dict[str, float]]:
    """For each deformable convolution in order, by place. The scenes must need no resizing."""
    branches = [m.conv_offset for m in detector.modules() if isinstance(m, DeformConv2d)]
    maps: dict[nn.Module, list[Tensor]] = defaultdict(list)
    hooks = [
        branch.register_forward_hook(lambda module, _, y: maps[module].append(spacing_of(y[0])))
        for branch in branches
    ]
    places = []
    with torch.no_grad():
        for scene in scenes:
            detector([scene.image])
            places.append(places_of(scene.boxes, *maps[branches[0]][-1].shape))
    for hook in hooks:
        hook.remove()
    on = {name: torch.stack(places) == index for index, name in enumerate(PLACES)}
    spacings = (torch.stack(maps[branch]) for branch in branches)
    return [{name: spacing[on[name]].mean().item() for name in PLACES} for spacing in spacings]
