"""Random weights that a detector can be judged with, and judging it on unseen photographs."""

import re
from typing import NamedTuple

import numpy as np
import skimage.data
import torch
from PIL import Image, ImageOps
from scipy.optimize import linear_sum_assignment
from torch import nn
from typer.testing import CliRunner

import ortdeform
from ortdeform.cli import app
from ortdeform_torch.detectors.library import Found

# For the layers that a pattern names: the output's deviation, and the biases' mean and deviation.
OUTPUTS = {
    r"offset(_fc\.\d|_module\.2|s)?$": (0.1, 0, 0.7),
    r"(conv_reg|wh_head\.2)$": (0.5, 3, 0.1),
    r"(reg|refine|deltas|bbox_pred|reg_branches\.\d+\.4|bbox_embed.*layers\.2)$": (0.2, 0, 0.1),
    r"(cls|cls_out|cls_branches\.\d+|heatmap_head\.2|class_embed\.\d+)$": (1, -3, 0.1),
    r"(fc_cls|cls_score)$": (2, 0, 0.1),
    r"(res\d\.\d+\.conv3|output_proj|o_proj|mlp\.fc2|ffn\.layers\.1)$": (0.3, 0, 0.1),
    "": (1, 0, 0.1),
}
NORMS_BIAS = r"([bg]n[12]?|norm|normalization)\.bias$"
END_OF_A_BRANCH = r"([bg]n3|layer[1-4]\.\d+\.bn2|layer\.[12]\.normalization)\.weight$"


def unseen_photographs():
    return [
        Image.fromarray(skimage.data.coffee()[:397, :589]),
        Image.fromarray(skimage.data.astronaut()[:, 60:411]),
    ]


@torch.no_grad()
def with_lively_weights(model, run):
    """Scale each layer within one `run(picture)`, so that scores spread and do not tie."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if re.search(END_OF_A_BRANCH, name):
            tensor.fill_(0.2)
        elif re.search(NORMS_BIAS, name):  # Each ReLU that cuts half would magnify rounding.
            tensor.fill_(1.2)

    def scale(layer, deviation):
        def hook(_, args, output):
            handle.remove()
            spread = (output - output.mean(0) if output.dim() == 2 else output).std()
            layer.weight.mul_(deviation / spread if spread > 1e-12 else 1)
            if getattr(layer, "bias", None) is not None:
                layer.bias.normal_(*biases[layer])
            return layer.forward(*args)

        handle = layer.register_forward_hook(hook)
        return handle

    biases, handles = {}, []
    for name, layer in model.named_modules():
        weight = getattr(layer, "weight", None)
        if isinstance(weight, nn.Parameter) and weight.dim() > 1:
            weight.normal_(std=1 if isinstance(layer, nn.Embedding) else weight[0].numel() ** -0.5)
            if weight[0].numel() > 9:  # Or what follows a ReLU would mostly be a constant.
                weight -= weight.mean(list(range(1, weight.dim())), keepdim=True)
            if not isinstance(layer, nn.Embedding):
                if getattr(layer, "bias", None) is not None:
                    layer.bias.zero_()
                pattern = max(
                    (p for p in OUTPUTS if re.search(p, name)), key=lambda p: _reach(p, name)
                )
                deviation, *biases[layer] = OUTPUTS[pattern]
                handles.append(scale(layer, deviation))
    run(ImageOps.equalize(Image.fromarray(skimage.data.chelsea())))
    for handle in handles:
        handle.remove()
    return model


def _reach(pattern, name):
    return len(re.search(pattern, name)[0])


class Comparison(NamedTuple):
    detections: int
    unmatched: int
    box_error: float
    score_error: float
    mask_iou: float | None


def inference_of(path):
    detector = ortdeform.Detector(path, threshold=0, threads=torch.get_num_threads())
    return lambda picture: (*(found := detector(picture)), found.masks)


def compare(tested, infer, pictures=None):
    """Each is a function from a picture to its boxes, scores, labels and masks."""
    pairs, count = [], 0
    for picture in pictures or unseen_photographs():
        found, (boxes, scores, labels, masks) = Found(*tested(picture)), infer(picture)
        assert (found.masks is None) == (masks is None)
        own, boxes = (np.clip(corners, 0, 2 * picture.size) for corners in (found.boxes, boxes))
        box_errors = np.abs(own[:, None] - boxes).max(axis=2)
        score_errors = np.abs(found.scores[:, None] - scores)
        fits = (box_errors <= 0.5) & (score_errors <= 1e-3) & (found.labels[:, None] == labels)
        costs = np.where(fits, box_errors + 500 * score_errors, 1e3)
        for ours, theirs in zip(*linear_sum_assignment(costs), strict=True):
            iou = None if masks is None else _iou(found.masks[ours], masks[theirs])
            if fits[ours, theirs] and (iou is None or iou >= 0.99):
                pairs.append((box_errors[ours, theirs], score_errors[ours, theirs], iou))
        count += max(fits.shape)
    box_errors, score_errors, ious = zip(*pairs or [(0, 0, None)], strict=True)
    lowest = None if ious[0] is None else min(ious)
    return Comparison(count, count - len(pairs), max(box_errors), max(score_errors), lowest)


def assert_same_detections(path, infer, pictures=None):
    result = compare(inference_of(path), infer, pictures)
    assert result.detections >= 10
    assert result.unmatched == 0, result


def _iou(one, other):
    return (one & other).sum() / (one | other).sum() if (one | other).any() else 1.0


def run_export(*arguments, status=0):
    result = CliRunner().invoke(app, ["export", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
