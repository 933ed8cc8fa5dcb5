"""Writes the stored files that do not exist yet. Run it with `PYTHONPATH=tests/helpers`.

Users keep such files, so one that a release has written is never written again.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

import ortdeform
import ortdeform_torch as ours
from fused_cases import roi_align_case
from graphs import run_stock
from networks import AllOperators, Function, TorchvisionConv, with_random_offsets
from ortdeform import Preprocessing
from ortdeform.detection.masks import Pasting
from ortdeform.detection.metadata import Metadata
from ortdeform.storage.models import load_model, save_model
from pictures import masked_model

FOLDER = Path(__file__).parent


def corner(image):
    red = image[:, 0, 0, 0]
    boxes = torch.stack([red, red, 4 * red, 4 * red], 1)
    return {"boxes": boxes, "scores": red / 4, "labels": red.long()}


class EachLayer(nn.Module):
    """In int16, each of the fused operators, with a residual and channels-last maps."""

    def __init__(self):
        super().__init__()
        self.first, self.linear = nn.Conv2d(32, 32, 1), nn.Linear(32, 4)
        self.deformable = ours.DeformConv2d(32, 32, 1, modulated=True)

    def forward(self, x):
        first = self.first(x).relu()
        total = nn.functional.silu(self.deformable(first) + first)
        return nn.functional.gelu(self.linear(total.permute(0, 2, 3, 1)))


class Attention(nn.Module):
    """With unequal points, and with all that the node can take over."""

    def forward(self, x, padding, boxes, offsets, logits):
        value = x.masked_fill(padding[..., None], 0).view(1, 14, 2, 3)
        locations = boxes[..., :2] + offsets * boxes[..., 2:] * 0.25
        return ours.deform_attention(value, [(3, 4), (1, 2)], locations, logits.softmax(-1), [2, 1])


def sample_sums():
    def normal(*shapes):
        return tuple(map(torch.randn, shapes))

    def plain(value, locations, weights):
        return ours.deform_attention(value, [(2, 3), (2, 1)], locations.sigmoid(), weights)

    def v3(x, offset, logits):
        mask = logits.softmax(-1).flatten(3)
        return ours.deform_conv_v3(x, offset, mask, 3, 2, 1, 1, 2, 2.0, remove_center=True)

    v4 = Function(lambda x, packed: ours.deform_conv_v3(x, packed, None, (1, 3), dilation=(1, 2)))
    x, offsets, logits = normal((1, 14, 6), (1, 3, 2, 3, 2), (1, 3, 2, 3))
    fused = x, torch.rand(1, 14) < 0.3, torch.rand(1, 3, 1, 1, 4), offsets, logits
    return {
        "attention": (
            Function(plain),
            normal((1, 8, 2, 3), (1, 3, 2, 2, 2, 2), (1, 3, 2, 2, 2)),
            {},
        ),
        "attention-fused": (Attention(), fused, {}),
        "conv-v3": (Function(v3), normal((1, 3, 4, 4), (1, 2, 2, 32), (1, 2, 2, 2, 8)), {}),
        "conv-v4": (v4, normal((1, 2, 6, 3), (1, 2, 2, 16)), {}),
    }


def forms():
    x, wide = torch.randn(1, 8, 5, 6), torch.rand(1, 32, 3, 3)
    rois = torch.tensor([[0, 0.7, 1.2, 5.1, 4.3]])
    fused = nn.Sequential(ours.DeformConv2d(8, 2, 3, modulated=True), nn.BatchNorm2d(2), nn.ReLU())
    shapes = [(1, 18, 3, 4), (2, 4, 3, 3), (1, 9, 3, 4)]
    computed = Function(lambda x, offset, w, mask: ours.deform_conv2d(x, offset, w, mask=mask))
    steps = Preprocessing(size=(4, 4), mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25))
    return {
        "conv": (ours.DeformConv2d(8, 2, (3, 2), 2, 1, (1, 2), 2, offset_groups=2), (x,), {}),
        "conv-fused": (fused, (x,), {}),
        "conv-computed-weights-and-mask": (computed, (x, *map(torch.randn, shapes)), {}),
        "conv-float16": (TorchvisionConv(8).half(), (x.half(),), {}),
        "conv-int8": (ours.DeformConv2d(32, 16, (1, 2)), (wide,), {"precision": "int8"}),
        "layers-int16": (EachLayer(), (wide,), {"precision": "int16"}),
        "roi-pool": (ours.DeformRoIPool(8, (2, 3), 0.8), (x, rois), {}),
        "psroi-pool": (ours.DeformPSRoIPool(2, 2, offset_classes=2), (x, rois), {}),
        **sample_sums(),
        "detector": (
            Function(corner),
            (torch.rand(1, 3, 4, 4),),
            {"preprocessing": steps, "class_names": ["a", "b", "ç"]},
        ),
    }


@torch.no_grad()
def main():
    torch.manual_seed(0)
    for name, (model, args, options) in forms().items():
        if not (path := FOLDER / f"{name}.onnx").exists():
            ours.export(with_random_offsets(model).eval(), args, path, dynamo=False, **options)
            result = model(*args)
            np.savez(
                path.with_suffix(".npz"), *args, y=result["boxes"] if name == "detector" else result
            )
    if not (path := FOLDER / "detector-masks.onnx").exists():
        steps = Preprocessing(longer_side=60, rounding="half-up", resize="opencv")
        Metadata(steps, None, Pasting("torchvision", 0.25)).write(
            model := load_model(masked_model())
        )
        save_model(model, path, None)
        boxes = ortdeform.session(path).run(None, {"image": (x := np.ones((1, 3, 1, 1), "f"))})[0]
        np.savez(path.with_suffix(".npz"), x, y=boxes)
    if not (path := FOLDER / "roi-align.onnx").exists():  # As a session may save it.
        case = roi_align_case(3)
        case = case.with_inputs(X=case.inputs["X"][:, :1].copy())
        onnx.save(ortdeform.optimize(case.model()), path)
        y = run_stock(case.model(domain=""), case.feed())[0]
        np.savez(path.with_suffix(".npz"), *case.feed().values(), y=y)
    if not (path := FOLDER / "layers.pt").exists():
        model, args = AllOperators().eval(), AllOperators.example(height=8, width=8)
        torch.save({"state": model.state_dict(), "args": args, "result": model(*args)}, path)


if __name__ == "__main__":
    main()
