"""Other inputs for a model, made from its example: at other sizes, and with other values."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .dimensions import FreeAxis
from .example import is_image
from .signature import Signature

Change = Callable[[int], int]

# Each list is tried in order, until the model runs. Doubling keeps whatever divisibility it needs.
SECOND_SIZES: list[Change] = [lambda n: 2 * n, lambda n: n // 2, lambda n: n + 1, lambda n: n - 1]
# The nearest sizes do not, at any level of a pyramid, whether that rounds up or down.
NEAREST_SIZES: list[list[Change]] = [
    [functools.partial(int.__add__, sign * step) for step in (1, 2, 4, 8, 16, 32, 64)]
    for sign in (1, -1)
]
_FACTORS = (0, 4, 1 / 4, -1, 16, 1 / 16, 255, 1 / 255, 10_000)
_SHIFTS = (1, -1, 100, -100)
_LARGEST_FACTOR_FOR_BOXES = 16  # A pooling's time grows with their area.
_MOST_ELEMENTS = 4_000_000


class Variation(NamedTuple):
    label: str
    inputs: list[Tensor]


def resized(
    signature: Signature, group: list[FreeAxis], axes: list[FreeAxis], changes: Sequence[Change]
) -> Iterator[Variation]:
    """The group alone, and then with the axes that may be tied to it under other names."""
    first, tried = group[0], []
    for together in (group, [*group, *(axis for axis in axes if axis.size == first.size)], axes):
        for change in changes:
            sizes = {axis: axis.size_after(change) for axis in together}
            if (
                sizes[first] != first.size
                and sizes not in tried
                and not _is_too_large(signature, sizes)
            ):
                tried.append(sizes)
                inputs = list(signature.inputs)
                for axis, size in sizes.items():
                    inputs[axis.input] = _resize(inputs[axis.input], axis.axis, size)
                yield Variation(f"{first.name} = {sizes[first]} instead of {first.size}", inputs)


def scaling_by(ratio: float) -> Change:
    """To just past `ratio` times the size."""
    return lambda n: math.floor(n * ratio) + 1 if ratio >= 1 else math.ceil(n * ratio) - 1


def _is_too_large(signature: Signature, sizes: dict[FreeAxis, int]) -> bool:
    return any(
        size > 4 * max(axis.size, 16)
        and signature.inputs[axis.input].numel() // max(axis.size, 1) * size > _MOST_ELEMENTS
        for axis, size in sizes.items()
    )


def _resize(tensor: Tensor, axis: int, size: int) -> Tensor:
    """Cut, or extend by mirroring: values stay valid, and no copy ties with its original."""
    length = tensor.shape[axis]
    if length == 0:
        return tensor.new_zeros(*tensor.shape[:axis], size, *tensor.shape[axis + 1 :])
    positions = torch.arange(size) % (2 * length)
    return tensor.index_select(axis, positions.minimum(2 * length - 1 - positions))


def with_similar_values(signature: Signature) -> Variation:
    """As valid as the example, but with another maximum, mean and order."""

    def similar(x: Tensor) -> Tensor:
        if is_image(x):
            return 0.875 * x.flip(-1) if x.any() else _noise_like(x).abs() / 8
        return _keeping_indices(x, 0.875 * x) if x.is_floating_point() else x

    return Variation("the example with other values", list(map(similar, signature.inputs)))


def with_distant_values(signature: Signature) -> Iterator[Variation]:
    """Each input in turn, far enough from the example to take another branch."""
    for index, (name, x) in enumerate(zip(signature.input_names, signature.inputs, strict=True)):
        for description, other in _distant(x) if x.numel() else ():
            if not torch.equal(other, x):
                inputs = [*signature.inputs[:index], other, *signature.inputs[index + 1 :]]
                yield Variation(f"the example with {name!r} {description}", inputs)


def _distant(x: Tensor) -> Iterator[tuple[str, Tensor]]:
    if not x.is_floating_point():
        yield "all 0", torch.zeros_like(x)
        yield "all 1", torch.ones_like(x)
        yield from (
            [("inverted", ~x)]
            if x.dtype == torch.bool
            else [("plus 1", x + 1), ("minus 1", x - 1), ("doubled", 2 * x)]
        )
        return
    for factor in _FACTORS:
        if not _are_boxes(x) or 0 <= factor <= _LARGEST_FACTOR_FOR_BOXES:
            yield f"times {factor:.3g}", _keeping_indices(x, factor * x)
    reach = max(float(x.nan_to_num(0, 0, 0).abs().max()), 1)
    for shift in _SHIFTS:
        yield f"plus {shift * reach:.3g}", _keeping_indices(x, x + shift * reach)
    if not _are_boxes(x):
        yield "as noise", reach * _noise_like(x)
    if is_image(x) and (channels := x.shape[-3]) > 1:
        for channel in range(min(channels, 4)):
            brighter = x.clone()
            brighter.select(-3, channel).add_(4 * reach)
            yield f"brighter in channel {channel}", brighter


def _are_boxes(x: Tensor) -> bool:
    return x.dim() == 2 and x.shape[1] in (4, 5, 6)


def _keeping_indices(x: Tensor, changed: Tensor) -> Tensor:
    """RoIs begin with their image's index, and some kernels crash on a wrong one."""
    if _are_boxes(x) and x.shape[1] > 4 and torch.equal(x[:, 0], x[:, 0].round()):
        changed[:, 0] = x[:, 0]
    return changed


def _noise_like(x: Tensor) -> Tensor:
    return torch.randn(x.shape, generator=torch.Generator().manual_seed(0)).to(x.dtype)
