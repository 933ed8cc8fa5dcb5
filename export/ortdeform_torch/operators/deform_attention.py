"""Multi-scale deformable attention (Zhu and others, 2020)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .node import expect_shape, exports_as, widen
from .sample_sums import sum_samples

_NAME = "DeformAttention"


def deform_attention(
    value: Tensor,
    shapes: Tensor | Sequence[Sequence[int]],
    locations: Tensor,
    weights: Tensor,
    points: Sequence[int] | None = None,
) -> Tensor:
    """For each query and head, the weighted sum of its samples of all levels: `[N, Q, M*D]`.

    Args:
        value: `[N, S, M, D]`. Its S pixels are the levels, one after the other.
        shapes: Each level's (height, width).
        locations: `[N, Q, M, L, P, 2]`, or `[N, Q, M, K, 2]` with all levels' points on one axis.
            Each is (x, y), where a level reaches from 0 to 1.
        weights: One for each location, after any softmax.
        points: How many of the K points each level has. By default they share them equally.
    """
    if not isinstance(shapes, Tensor):
        # Unlike `torch.tensor`, this keeps traced sizes free.
        sizes = [value.new_full((1,), size, dtype=torch.long) for pair in shapes for size in pair]
        shapes = torch.cat(sizes).reshape(len(shapes), -1)
    counts = None if points is None else torch.tensor(points, device=value.device)
    return deform_attention_node(value, shapes.long(), locations, weights, counts)


@exports_as(_NAME)
def deform_attention_node(
    x: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor, points: Tensor | None = None
) -> Tensor:
    expect_shape(_NAME, "value", x, ["N", "S", "M", "D"])
    expect_shape(_NAME, "shapes", shapes, ["L", 2])
    (batch, pixels, heads, _), planes = x.shape, shapes.tolist()
    areas = [height * width for height, width in planes]
    if sum(areas) != pixels or min(map(min, planes)) < 1:
        raise ValueError(
            f"{_NAME}: shapes holds {planes}, expected heights and widths that make "
            f"value's {pixels} pixels"
        )
    by_level = [len(planes), "P"] if locations.dim() == 6 else ["K"]
    expect_shape(_NAME, "locations", locations, [batch, "Q", heads, *by_level, 2])
    locations = widen(locations).flatten(3, -2)
    weights = weights.flatten(3) if weights.dim() == 5 else weights
    expect_shape(_NAME, "weights", weights, locations.shape[:-1])
    total = locations.shape[3]
    counts = [total // len(planes)] * len(planes) if points is None else points.tolist()
    if sum(counts) != total or len(counts) != len(planes) or min(counts) < 1:
        raise ValueError(
            f"{_NAME}: points is {counts}, expected {len(planes)} counts that make {total}"
        )

    parts = x.split(areas, 1), locations.split(counts, 3), weights.split(counts, 3)
    sums = [
        sum_samples(level.unflatten(1, plane), shares * shares.new_tensor(plane[::-1]) - 0.5, own)
        for plane, level, shares, own in zip(planes, *parts, strict=True)
    ]
    return sum(sums[1:], sums[0]).flatten(2).to(x.dtype).contiguous()
