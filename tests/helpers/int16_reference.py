"""The int16 convolution as docs/operators.md states it, in plain NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SAMPLE_NORM, WEIGHT_NORM, PANEL = 32750, 65500, 256
INPUT = np.float64([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
FILTER = np.float64([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2
OUTPUT = np.float64([[1, 1, 1, 0], [0, 1, -1, -1]])


def int16_convolution(conv, slab_channels):
    """`conv` is a case of `DeformConv`. Its samples come from PyTorch."""
    weights, bias, groups = conv.inputs["W"], conv.inputs["B"], conv.attributes["group"]
    samples = _samples(conv)
    filters = weights.astype(np.float64).reshape(groups, -1, weights[0].size)
    columns = samples.reshape(len(samples), groups, filters.shape[2], -1).astype(np.float64)
    sums = [
        _group_sums(filters[g], columns[:, g], list(_panels(conv, g, slab_channels)))
        for g in range(groups)
    ]
    total = np.concatenate(sums, axis=1).reshape(len(samples), -1, *samples.shape[2:])
    return np.float32(total + (0 if bias is None else bias[:, None, None]))


def suits_winograd(conv):
    outputs, inputs, *kernel = conv.inputs["W"].shape
    settings = [conv.attributes[name] for name in ("strides", "dilations", "group")]
    return [kernel, *settings] == [[3, 3], [1, 1], [1, 1], 1] and 64 <= inputs <= 65536 / outputs


def int16_winograd(conv):
    x, weights, bias = (conv.inputs[name] for name in ("X", "W", "B"))
    (top, left, *_), (height, width) = conv.attributes["pads"], conv.inputs["offset"].shape[2:]
    padded = np.pad(x, [(0, 0), (0, 0), (top, 6), (left, 6)])
    patches = sliding_window_view(padded, (4, 4), (2, 3))[:, :, :height:2, :width:2]
    terms = np.einsum("ia,ncyxab,jb->ijncyx", INPUT, patches, INPUT)
    filters = np.einsum("ia,mcab,jb->ijmc", FILTER, weights, FILTER)
    panels = np.split(np.arange(x.shape[1]), range(PANEL, x.shape[1], PANEL))
    products = np.reshape(
        [
            _group_sums(filters[at], terms[at].reshape(*x.shape[:2], -1), panels)
            for at in np.ndindex(4, 4)
        ],
        (4, 4, len(x), len(weights), *patches.shape[2:4]),
    )
    blocks = np.einsum("ai,ijnmyx,bj->nmyaxb", OUTPUT, products, OUTPUT)
    total = blocks.reshape(*blocks.shape[:2], 2 * blocks.shape[2], -1)[:, :, :height, :width]
    return np.float32(total + (0 if bias is None else bias[:, None, None]))


def _samples(conv):
    """As [image, channel and tap, row, column]."""
    channels, kernel = conv.inputs["X"].shape[1], conv.inputs["W"].shape[2:]
    one_tap = np.eye(np.prod(kernel), dtype=np.float32).reshape(-1, 1, *kernel)
    picking = conv.with_inputs(W=np.tile(one_tap, (channels, 1, 1, 1)), B=None)
    return picking.with_attributes(group=channels).eager()


def _panels(conv, group, slab_channels):
    """Each as indices into a filter."""
    inputs, taps = conv.inputs["W"].shape[1], conv.inputs["W"][0, 0].size
    shared = conv.inputs["X"].shape[1] // conv.attributes["offset_group"]
    first, panel = 0, []
    while first < inputs:
        count = min(slab_channels, inputs - first, shared - (group * inputs + first) % shared)
        for tap in range(taps):
            if len(panel) + count > PANEL:
                yield panel
                panel = []
            panel += [channel * taps + tap for channel in range(first, first + count)]
        first += count
    yield panel


def _group_sums(filters, columns, panels):
    largest = np.abs(filters).max(axis=1, keepdims=True)
    gains = np.abs(filters / largest).max(axis=0)
    balanced = filters / largest / gains
    norms = np.max([np.linalg.norm(balanced[:, panel], axis=1) for panel in panels], axis=0)
    factors = np.minimum(WEIGHT_NORM / norms, 32767)[:, None]
    integers = np.rint(balanced * factors).astype(np.int64)
    total = 0
    for panel in panels:
        values = columns[:, panel] * gains[panel, None]
        steps = np.linalg.norm(values, axis=1, keepdims=True) / SAMPLE_NORM
        sums = integers[:, panel] @ np.rint(values / np.where(steps, steps, 1)).astype(np.int64)
        assert np.abs(sums).max() < 2**31
        total = total + sums * steps
    return total * largest / factors
