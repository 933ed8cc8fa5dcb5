"""Seeded random nodes, and what PyTorch eager makes of each."""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

import ortdeform
from ortdeform.graph.helpers.single_node import single_node_model
from ortdeform.operators import POOLINGS


@dataclass(frozen=True)
class Case:
    op_type: str
    inputs: dict
    attributes: dict
    constants: tuple = ()

    def with_inputs(self, **inputs):
        return replace(self, inputs={**self.inputs, **inputs})

    def with_attributes(self, **attributes):
        merged = {**self.attributes, **attributes}
        return replace(self, attributes={k: v for k, v in merged.items() if v is not None})

    def astype(self, dtype):
        floats = {name: array for name, array in self.given().items() if array.dtype.kind == "f"}
        return self.with_inputs(**{name: array.astype(dtype) for name, array in floats.items()})

    def given(self):
        return {name: array for name, array in self.inputs.items() if array is not None}

    def feed(self):
        return {name: array for name, array in self.given().items() if name not in self.constants}

    def model(self, **options):
        return single_node_model(
            self.op_type, self.inputs, self.attributes, constants=self.constants, **options
        )

    def eager(self):
        import torch  # Many tests take a case without needing this.

        from eager import EAGER

        tensors = [None if a is None else torch.from_numpy(a) for a in self.inputs.values()]
        return EAGER[self.op_type](*tensors, **self.attributes).numpy()


def run_in_session(case):
    return ortdeform.session(case.model()).run(None, case.feed())[0]


def assert_close(actual, expected, tolerance=1e-4):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def int(self, least, most):
        return int(self.random.integers(least, most + 1))

    def one_of(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def normal(self, *shape, deviation=1.0):
        return (deviation * self.random.standard_normal(shape)).astype(np.float32)

    def maybe(self, value):
        return self.one_of(value, value, None)

    def rois(self, count, batch, height, width, scale):
        """Boxes of all sizes, which also overhang the map."""
        extent = np.array([width, height]) / scale
        starts = self.random.uniform(-0.2, 0.9, (count, 2)) * extent
        ends = starts + self.random.uniform(0, 1, (count, 2)) ** 2 * extent
        images = self.random.integers(batch, size=(count, 1))
        return np.hstack([images, starts, ends]).astype(np.float32)


def conv_case(seed, **fixed):
    """`fixed` overrides any of the settings that are drawn below."""
    draw = Draw(seed)
    narrow = draw.one_of(1, 1, 2, 4, 8)
    group, group_inputs, group_outputs = draw.one_of(
        (1, draw.int(1, 150), draw.int(1, 150)),
        (1, 8 * draw.int(1, 12), 16 * draw.int(1, 9)),
        (draw.int(2, 6), draw.int(1, 24), draw.int(1, 40)),
        (draw.int(2, 140 // narrow), narrow, narrow * draw.one_of(1, 1, 2, 3)),
    )
    settings = {
        "batch": draw.int(1, 3),
        "group": group,
        "group_inputs": group_inputs,
        "group_outputs": group_outputs,
        "kernel": draw.one_of([3, 3], [1, 1], [draw.int(1, 5), draw.int(1, 5)]),
        "strides": [draw.one_of(1, 1, 2, 3), draw.one_of(1, 1, 2, 3)],
        "dilations": [draw.one_of(1, 1, 2, 3), draw.one_of(1, 1, 2, 3)],
        "pads": [draw.int(0, 3) for _ in range(4)],
        "size": [draw.int(1, 22), draw.int(1, 22)],
        "has_bias": draw.one_of(True, False),
        "has_mask": draw.one_of(True, False),
        "constants": draw.one_of(("W", "B"), ()),
    }
    return _conv_case(draw, **{**settings, **fixed})


def _conv_case(
    draw,
    *,
    batch,
    group,
    group_inputs,
    group_outputs,
    kernel,
    size,
    has_bias,
    has_mask,
    constants,
    offset_group=None,
    **window,
):
    channels, outputs = group * group_inputs, group * group_outputs
    divisors = [d for d in range(1, channels + 1) if channels % d == 0]
    offset_group = offset_group or draw.one_of(1, draw.one_of(*divisors))
    reach = np.multiply(window["dilations"], np.subtract(kernel, 1)) + 1
    padding = np.add(window["pads"][:2], window["pads"][2:])
    size = np.maximum(size, reach - padding)
    out = (size + padding - reach) // window["strides"] + 1
    taps = offset_group * math.prod(kernel)
    deviation = (group_inputs * math.prod(kernel)) ** -0.5
    inputs = {
        "X": draw.normal(batch, channels, *size),
        "W": draw.normal(outputs, group_inputs, *kernel, deviation=deviation),
        "offset": draw.normal(batch, 2 * taps, *out, deviation=draw.one_of(0.5, 2, 6)),
        "B": draw.normal(outputs) if has_bias else None,
        "mask": draw.normal(batch, taps, *out) if has_mask else None,
    }
    attributes = {**window, "group": group, "offset_group": offset_group}
    return Case("DeformConv", inputs, attributes, constants)


def fused(case):
    """A convolution's case as `optimize` would leave it, with the mask as its logits."""
    case = case.with_attributes(relu=1)
    if case.inputs["mask"] is None:
        return case
    offset = np.concatenate([case.inputs["offset"], 3 * case.inputs["mask"]], axis=1)
    return case.with_inputs(offset=offset, mask=None).with_attributes(mask_in_offset=1)


def roi_pool_case(seed):
    draw = Draw(seed)
    batch, height, width = draw.int(1, 3), draw.int(1, 30), draw.int(1, 30)
    count, scale = draw.one_of(1, draw.int(2, 40)), draw.one_of(1.0, 0.25, 1 / 16, 0.3)
    bins = draw.int(1, 7), draw.int(1, 7)
    inputs = {
        "X": draw.normal(batch, draw.one_of(draw.int(1, 9), draw.int(10, 150)), height, width),
        "rois": draw.rois(count, batch, height, width, scale),
        "offset": draw.maybe(draw.normal(count, 2, *bins, deviation=2)),
    }
    attributes = {
        "pooled_height": bins[0],
        "pooled_width": bins[1],
        "spatial_scale": scale,
        "sampling_ratio": draw.one_of(0, 0, 1, 2, 3),
        "gamma": draw.one_of(0.1, 0.3),
    }
    return Case("DeformRoIPool", inputs, attributes)


def psroi_pool_case(seed):
    draw = Draw(seed)
    batch, height, width = draw.int(1, 3), draw.int(1, 24), draw.int(1, 24)
    count, scale = draw.one_of(1, draw.int(2, 30)), draw.one_of(1.0, 0.25, 1 / 16, 0.3)
    classes, group_size = draw.one_of(1, 1, 2, 3), draw.int(1, 4)
    output_dim = classes * draw.one_of(1, draw.int(2, 9), draw.int(10, 70))
    pooled_size = draw.one_of(group_size, draw.int(1, 7))
    part_size = draw.one_of(0, draw.int(1, 7))
    parts = part_size or pooled_size
    inputs = {
        "X": draw.normal(batch, output_dim * group_size**2, height, width),
        "rois": draw.rois(count, batch, height, width, scale),
        "offset": draw.maybe(draw.normal(count, 2 * classes, parts, parts, deviation=2)),
    }
    attributes = {
        "output_dim": output_dim,
        "group_size": group_size,
        "pooled_size": pooled_size,
        "part_size": part_size,
        "sample_per_part": draw.int(1, 4),
        "spatial_scale": scale,
        "gamma": draw.one_of(0.1, 0.3),
    }
    return Case("DeformPSRoIPool", inputs, attributes)


def _head_channels(draw):
    return draw.one_of(32, 16, draw.int(1, 12), 8 * draw.int(1, 10), draw.int(13, 140))


def plain_attention_case(seed):
    """As a library would call it: with nothing fused."""
    draw = Draw(seed)
    batch, heads, queries = draw.int(1, 3), draw.int(1, 5), draw.one_of(1, 5, draw.int(2, 70))
    levels, side = draw.int(1, 4), draw.one_of(3, 14)
    shapes = draw.random.integers(1, side + 1, (levels, 2))
    counts = draw.one_of(None, None, draw.random.integers(1, 7, levels))
    equal = draw.int(1, 6)
    points = draw.one_of([levels, equal], [levels * equal]) if counts is None else [counts.sum()]
    sums = batch, queries, heads
    inputs = {
        "X": draw.normal(batch, shapes.prod(1).sum(), heads, _head_channels(draw)),
        "shapes": shapes,
        "locations": 0.5 + draw.normal(*sums, *points, 2, deviation=0.4),
        "weights": draw.normal(*sums, *points, deviation=0.3),
        "points": counts,
        **dict.fromkeys(["origins", "scales", "padding"]),
    }
    return Case("DeformAttention", inputs, {})


def attention_case(seed):
    case, draw = plain_attention_case(seed), Draw([seed, 1])
    if seed % 3 == 0:
        return case
    x, _, locations, weights, *_ = case.inputs.values()

    def broadcasting(mean):
        shape = [draw.one_of(size, 1) for size in locations.shape][draw.one_of(0, 0, 3, 6) :]
        return draw.maybe(np.asarray(mean + draw.normal(*shape, deviation=0.3), np.float32))

    padding = draw.maybe(draw.random.random(x.shape[:2]) < draw.one_of(0, 0.3))
    case = case.with_inputs(origins=broadcasting(0.1), scales=broadcasting(0.8), padding=padding)
    if draw.one_of(True, False):
        return case
    logits = 10 * weights.reshape(*weights.shape[:3], -1)
    return case.with_inputs(weights=logits).with_attributes(softmax=1)


def conv_v3_case(seed, **fixed):
    draw = Draw(seed)
    kernel = draw.one_of([3, 3], [3, 3], [draw.int(1, 5), draw.int(2, 5)])
    attributes = {
        "kernel_shape": kernel,
        "strides": [draw.one_of(1, 1, 2, 3), draw.one_of(1, 1, 2)],
        "dilations": [draw.one_of(1, 1, 2), draw.one_of(1, 1, 2, 3)],
        "pads": [draw.int(0, 2) for _ in range(4)],
        "group": draw.int(1, 5),
        "offset_scale": draw.one_of(1.0, 2.0, 0.7),
        "remove_center": draw.one_of(0, 0, 1),
        "softmax": draw.int(0, 1),
        **fixed,
    }
    reach = np.multiply(attributes["dilations"], np.subtract(attributes["kernel_shape"], 1)) + 1
    padding = np.add(attributes["pads"][:2], attributes["pads"][2:])
    size = np.maximum([draw.int(1, 12), draw.int(1, 12)], reach - padding)
    pixels = draw.int(1, 2), *((size + padding - reach) // attributes["strides"] + 1)
    group = attributes["group"]
    taps = math.prod(attributes["kernel_shape"]) - attributes["remove_center"]
    x = draw.normal(pixels[0], *size, group * _head_channels(draw))
    offset = draw.normal(*pixels, group, 2 * taps, deviation=draw.one_of(0.5, 2, 6))
    mask = draw.normal(*pixels, group, taps, deviation=3 if attributes["softmax"] else 0.3)
    if draw.one_of(False, False, True):  # As DCNv4 packs them.
        packed = np.concatenate([offset, mask], axis=4).reshape(*pixels, -1)
        tail = np.full((*pixels, draw.one_of(0, -packed.shape[3] % 8)), np.nan, np.float32)
        inputs = {"X": x, "offset": np.concatenate([packed, tail], axis=3), "mask": None}
    else:
        inputs = {"X": x, "offset": offset.reshape(*pixels, -1), "mask": mask.reshape(*pixels, -1)}
    return Case("DeformConvV3", inputs, attributes)


RANDOM_CASES = {
    "DeformConv": conv_case,
    "DeformRoIPool": roi_pool_case,
    "DeformPSRoIPool": psroi_pool_case,
    "DeformAttention": attention_case,
    "DeformConvV3": conv_v3_case,
}


def simple_conv(**fixed):
    """Two images, 6 to 5 channels, 3 x 3, and a 7 x 9 map that keeps its size."""
    settings = {
        "batch": 2,
        "group": 1,
        "group_inputs": 6,
        "group_outputs": 5,
        "offset_group": 1,
        "kernel": [3, 3],
        "strides": [1, 1],
        "dilations": [1, 1],
        "pads": [1] * 4,
        "size": [7, 9],
        "has_bias": True,
        "has_mask": True,
        "constants": (),
    }
    return conv_case(0, **{**settings, **fixed})


def simple_pooling(op_type):
    """Three RoIs on two images of 8 channels, 10 x 12, pooled to 2 x 2."""
    draw = Draw(0)
    rois = np.array([[0, 1, 1, 8, 7], [1, 2.2, 0.4, 10.7, 8.1], [1, 4, 3, 9, 9]], np.float32)
    inputs = {"X": draw.normal(2, 8, 10, 12), "rois": rois, "offset": draw.normal(3, 2, 2, 2)}
    if op_type == "DeformRoIPool":
        return Case(op_type, inputs, {"pooled_height": 2, "pooled_width": 2})
    return Case(op_type, inputs, {"output_dim": 2, "group_size": 2, "pooled_size": 2})


def simple_attention():
    """Two images, five queries, and three heads of 8 channels with four points on two levels."""
    draw = Draw(0)
    inputs = {
        "X": draw.normal(2, 26, 3, 8),
        "shapes": np.array([[4, 5], [2, 3]]),
        "locations": 0.5 + draw.normal(2, 5, 3, 2, 4, 2, deviation=0.3),
        "weights": draw.normal(2, 5, 3, 2, 4, deviation=0.3),
        **dict.fromkeys(["points", "origins", "scales", "padding"]),
    }
    return Case("DeformAttention", inputs, {})


def simple_conv_v3():
    """Two images of 7 x 9 that keep their size, and three groups of 8 channels."""
    draw = Draw(0)
    inputs = {
        "X": draw.normal(2, 7, 9, 24),
        "offset": draw.normal(2, 7, 9, 54),
        "mask": draw.normal(2, 7, 9, 27, deviation=0.3),
    }
    return Case("DeformConvV3", inputs, {"kernel_shape": [3, 3], "pads": [1] * 4, "group": 3})


def simple_case(op_type):
    return SIMPLE_CASES[op_type]()


SIMPLE_CASES = {
    "DeformConv": simple_conv,
    **{op_type: functools.partial(simple_pooling, op_type) for op_type in POOLINGS},
    "DeformAttention": simple_attention,
    "DeformConvV3": simple_conv_v3,
}
