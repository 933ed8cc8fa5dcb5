"""The int8 convolution as docs/operators.md states it, in plain NumPy."""

import numpy as np

F = np.float32


def integer_convolution(case, largest_weight):
    x, weights, offset, bias, mask = case.inputs.values()
    taps = offset.shape[1] // 2
    mask = np.ones((len(x), taps, *offset.shape[2:]), F) if mask is None else mask
    steps = np.abs(weights).max(axis=(1, 2, 3)) / F(largest_weight)
    filters = np.rint(weights * (1 / steps)[:, None, None, None]).astype(np.int64)
    filters = filters.reshape(case.attributes["group"], -1, filters[0].size)

    images = []
    for inputs in zip(x, offset, mask, strict=True):
        samples, step = _samples(*inputs, weights.shape[2:], **case.attributes)
        sums = filters @ samples.reshape(len(filters), filters.shape[2], -1)
        images.append(sums.reshape(-1, *offset.shape[2:]) * (step * steps)[:, None, None])
    return (np.stack(images) + (0 if bias is None else bias[:, None, None])).astype(F)


def _samples(x, offset, mask, kernel, *, strides, pads, dilations, offset_group, **_):
    """As [channel, tap, row, column], in steps from the zero point."""
    ends = np.outer(
        F([min(x.min(), 0), max(x.max(), 0)]), F([min(mask.min(), 0), max(mask.max(), 0)])
    )
    step, largest = (ends.max() - ends.min()) / F(254), np.abs(mask).max()
    fixed = np.rint(x * (F(128) * largest / step)).astype(np.int64)
    framed = np.pad(fixed, ((0, 0), (1, 1), (1, 1)))
    framed = framed.reshape(offset_group, -1, *framed.shape[1:])

    shifts = offset.reshape(offset_group, -1, 2, *offset.shape[1:])
    tap, pixel = np.indices(kernel).reshape(2, -1, 1, 1), np.indices(offset.shape[1:])
    ys, xs = (
        F(pixel[i] * strides[i] - pads[i] + tap[i] * dilations[i]) + shifts[:, :, i] for i in (0, 1)
    )
    inside = (ys > -1) & (ys < x.shape[1]) & (xs > -1) & (xs < x.shape[2])
    (top, down), (left, right) = (np.divmod(np.where(inside, t, 0), F(1)) for t in (ys, xs))
    gate, groups = mask.reshape(ys.shape) * inside, np.arange(offset_group).reshape(-1, 1, 1, 1)
    total = 0
    for row, row_weight in ((1, 1 - down), (2, down)):
        for column, column_weight in ((1, 1 - right), (2, right)):
            fraction = np.rint(gate * row_weight * column_weight * (F(32767) / largest))
            values = framed[groups, :, top.astype(int) + row, left.astype(int) + column]
            total += (values * fraction.astype(np.int64)[..., None] + (1 << 14)) >> 15
    zero = int(np.rint(-ends.min() / step))
    return np.moveaxis(np.clip(((total + 64) >> 7) + zero, 0, 255) - zero, -1, 1), step
