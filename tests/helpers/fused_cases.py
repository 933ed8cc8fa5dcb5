"""Seeded random nodes of the CPU's fused operators, and what PyTorch eager makes of each."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn import functional

from cases import Case, Draw, conv_case, fused

ACTIVATIONS = [
    lambda x, alpha: x,
    lambda x, alpha: x.relu(),
    functional.leaky_relu,
    lambda x, alpha: functional.relu6(x),
    lambda x, alpha: functional.hardswish(x),
    lambda x, alpha: functional.silu(x),
    lambda x, alpha: functional.gelu(x),
]
LAYERS = ("FusedDeformConv", "FusedConv", "Linear")


@dataclass(frozen=True)
class Layer:
    """A case, and the same sums as a `DeformConv` with nothing fused."""

    case: Case
    conv: Case

    def finish(self, sums):
        settings, residual = self.case.attributes, self.case.inputs["residual"]
        total = torch.from_numpy(sums)
        if self.case.op_type == "Linear":
            total = total[0, :, 0].T.reshape(*self.case.inputs["X"].shape[:-1], -1)
        if residual is not None:
            is_turned = settings.get("channels_last_residual")
            total = total + torch.from_numpy(np.moveaxis(residual, 3, 1) if is_turned else residual)
        result = ACTIVATIONS[settings["activation"]](total, settings["alpha"]).numpy()
        return np.moveaxis(result, 1, 3) if settings.get("channels_last_y") else result

    def eager(self):
        return self.finish(self.conv.eager())


def layer_case(op_type, seed, **fixed):
    """`fixed` is as for `conv_case`."""
    draw = Draw([seed, 1])
    if op_type == "Linear":
        case, conv, shape = _linear(draw, seed, fixed)
    else:
        conv = conv_case(seed, **{"constants": ("W", "B"), **fixed})
        case, conv = _deformable(draw, conv) if op_type == "FusedDeformConv" else _plain(conv)
        shape = len(conv.inputs["X"]), len(conv.inputs["W"]), *conv.inputs["offset"].shape[2:]
    residual = draw.maybe(
        draw.normal(*draw.one_of(*[shape] * 4, (*shape[:-1], 1), (1, *shape[1:])))
    )
    case = case.with_inputs(residual=residual)
    case = case.with_attributes(activation=seed % len(ACTIVATIONS), alpha=0.2)
    if op_type != "Linear":
        for name in ("X", "residual"):
            if case.inputs[name] is not None and draw.int(0, 1):
                turned = np.ascontiguousarray(np.moveaxis(case.inputs[name], 1, 3))
                case = case.with_inputs(**{name: turned})
                case = case.with_attributes(**{f"channels_last_{name.lower()}": 1})
        case = case.with_attributes(channels_last_y=draw.int(0, 1))
    return Layer(replace(case, op_type=op_type), conv)


def _deformable(draw, conv):
    conv = fused(conv).with_attributes(relu=None) if draw.int(0, 1) else conv
    return conv, conv


def _plain(conv):
    offset = np.zeros_like(conv.inputs["offset"][:, : 2 * conv.inputs["W"][0, 0].size])
    conv = conv.with_inputs(offset=offset, mask=None).with_attributes(offset_group=1)
    inputs = {name: conv.inputs[name] for name in ("X", "W", "B")}
    return replace(conv, inputs=inputs).with_attributes(offset_group=None), conv


def _linear(draw, seed, fixed):
    rows = [draw.int(1, 12) for _ in range(draw.int(0, 3))]
    settings = {
        "batch": 1,
        "group": 1,
        "kernel": [1, 1],
        "strides": [1, 1],
        "pads": [0] * 4,
        "group_inputs": draw.int(1, 700),
        "group_outputs": draw.int(1, 150),
        "size": [1, int(np.prod(rows))],
        "constants": ("W", "B"),
    }
    case, conv = _plain(conv_case(seed, **{**fixed, **settings}))
    x, weights = conv.inputs["X"][0, :, 0].T.reshape(*rows, -1), conv.inputs["W"][..., 0, 0]
    is_transposed = draw.int(0, 1)
    case = case.with_inputs(X=x.copy(), W=(weights if is_transposed else weights.T).copy())
    return replace(case, attributes={"transposed": is_transposed}), conv, (*rows, len(weights))


def roi_align_case(seed):
    draw = Draw(seed)
    batch, height, width = draw.int(1, 3), draw.int(1, 30), draw.int(1, 30)
    scale = draw.one_of(1.0, 0.25, 0.3)
    rois = draw.rois(draw.one_of(1, draw.int(2, 40)), batch, height, width, scale)
    rois[::5, 3:] = rois[::5, 1:3]
    inputs = {
        "X": draw.normal(batch, draw.int(1, 80), height, width),
        "rois": rois[:, 1:].copy(),
        "batch_indices": rois[:, 0].astype(np.int64),
    }
    attributes = {
        "output_height": draw.int(1, 7),
        "output_width": draw.int(1, 7),
        "spatial_scale": scale,
        "sampling_ratio": draw.one_of(0, 0, 1, 2, 3),
    }
    return Case("RoiAlign", inputs, attributes)
