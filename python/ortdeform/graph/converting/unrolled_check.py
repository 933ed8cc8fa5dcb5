"""Comparing an unrolled convolution with the one node that is to replace it, at some pixels."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ..helpers.reading import constant_of
from ..helpers.running import run_once
from ..helpers.single_node import single_node_model
from .doubts import Doubt
from .lazy_values import Coordinates, Lazy, lazy_output

_TOLERANCES = {ir.DataType.FLOAT: 1e-4, ir.DataType.FLOAT16: 1e-2}
_SAMPLES, _FEWEST_PIXELS = 1 << 14, 12


class Operand(NamedTuple):
    value: ir.Value
    shape: list[int]
    """As our node takes it. The value may have the same contents in another shape."""


class Match(NamedTuple):
    operands: Mapping[str, Operand | None]
    """In our node's order."""
    attributes: Mapping[str, Any]
    dtype: ir.DataType
    grid: Mapping[ir.Value, NDArray[Any]]
    """The constant to which the offsets are added. All of it is known to be regular."""


def expect_same_results(conv: ir.Node, match: Match) -> None:
    given = {name: operand for name, operand in match.operands.items() if operand}
    if any(size < 1 for operand in given.values() for size in operand.shape):
        raise Doubt("its sizes do not fit one another")
    random, drawn = np.random.default_rng(0), {}
    for name, (value, shape) in given.items():  # One value may serve as two operands.
        drawn[value] = _draw(random, name, shape).astype(match.dtype.numpy(), copy=False)
    feed = {name: drawn[value].reshape(shape) for name, (value, shape) in given.items()}
    ours = single_node_model("DeformConv", dict.fromkeys(match.operands) | feed, match.attributes)
    try:
        output = run_once(ours, feed).astype(np.float32)
    except ValueError as error:
        raise Doubt(f"trying it fails with: {error}") from error

    weights, (batch, _, height, width) = feed["W"], output.shape
    channels, kernel = feed["X"].shape[1], list(weights.shape[2:])
    if not _reads_blocks(conv, kernel):
        raise Doubt("its last convolution does not read each sample once")
    pixels = _some_pixels(
        random, (batch, height, width), _SAMPLES // (channels * math.prod(kernel))
    )
    try:
        known = {value: Lazy.of(array) for value, array in {**drawn, **match.grid}.items()}
        columns = _lazy(conv.inputs[0], known)
        if columns.shape != (batch, channels, height * kernel[0], width * kernel[1]):
            raise Doubt(f"its samples have shape {list(columns.shape)}, which does not fit")
        expected = _convolve(columns, pixels, weights) + feed.get("B", 0)
    except (IndexError, ValueError) as error:
        raise Doubt(f"trying it fails with: {error}") from error
    except RecursionError:
        raise Doubt("it also reads other parts of the model") from None
    actual = output[pixels[0], :, pixels[1], pixels[2]]
    share = np.abs(actual - expected).max() / np.abs(actual).max()
    if not share <= _TOLERANCES[match.dtype]:
        raise Doubt(f"its results differ from that by {share:.2%} of the largest")


def _draw(random: np.random.Generator, name: str, shape: list[int]) -> NDArray[Any]:
    values = random.standard_normal(shape, np.float32)
    if name == "offset":  # Most are short and some leave the map. Quarters are exact in float16.
        for plane in values.reshape(-1, *shape[2:]):
            plane[:] = np.round(4 * plane * plane * plane) / 4
    return values


def _reads_blocks(conv: ir.Node, kernel: list[int]) -> bool:
    settings = conv.attributes
    return (
        list(settings.get_ints("strides", [1, 1])) == kernel
        and set(settings.get_ints("dilations", [1])) == {1}
        and not any(settings.get_ints("pads", []))
    )


def _some_pixels(random: np.random.Generator, shape: tuple[int, ...], count: int) -> Coordinates:
    """The corners of the first image and the last, and about `count` others."""
    corners = np.ravel_multi_index(np.ix_(*([0, size - 1] for size in shape)), shape)
    total = math.prod(shape)
    others = random.choice(total, min(max(count, _FEWEST_PIXELS), total), replace=False)
    return np.unravel_index(np.union1d(corners, others), shape)


def _lazy(value: ir.Value | None, known: dict[ir.Value, Lazy]) -> Lazy:
    """Nothing may feed it but what is known, and constants that are the same all over."""
    if value is None:
        raise Doubt("one of its nodes lacks an input")
    if value in known:
        return known[value]
    if (constant := constant_of(value)) is not None:
        if np.unique(constant).size > 1:
            raise Doubt("it has a constant that varies from place to place")
        return Lazy.of(constant)
    if (node := value.producer()) is None:
        raise Doubt(f"it also reads {value.name!r}")
    index = node.outputs.index(value)
    known[value] = lazy_output(node, index, lambda slot: _lazy(node.inputs[slot], known))
    return known[value]


def _convolve(columns: Lazy, pixels: Coordinates, weights: NDArray[Any]) -> NDArray[np.float32]:
    """`[pixels, output channels]`. Each pixel's samples lie in a block of the kernel's size."""
    outputs, inputs, height, width = weights.shape
    channel, row, column = np.indices((columns.shape[1], height, width)).reshape(3, 1, -1)
    image, y, x = (index[:, None] for index in pixels)
    samples = columns.at([image, channel, y * height + row, x * width + column])
    groups = columns.shape[1] // inputs
    filters = weights.reshape(groups, outputs // groups, -1).astype(np.float32)
    products = np.einsum("pgk,gmk->pgm", samples.reshape(len(image), groups, -1), filters)
    return np.asarray(products.reshape(len(image), outputs))
