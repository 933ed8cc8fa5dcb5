"""Folding each convolution's neighbours into it, and saying which had to stay."""

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from ..helpers.reading import convolutions, is_standard, only_reader
from ..report import Report
from .mask import fuse_mask
from .mask_scale import fuse_mask_scale
from .relu import fuse_relu
from .scale import fuse_scale

_FUSIONS = {
    "the mask's scale": fuse_mask_scale,
    "the mask's sigmoid": fuse_mask,
    "a scale or bias": fuse_scale,
    "ReLU": fuse_relu,
}
_FOLDS_INTO_WEIGHTS = (fuse_mask_scale, fuse_scale)


def fuse_neighbours(model: ir.Model, report: Report, may_fold_weights: bool) -> bool:
    fusions = [
        (name, fuse)
        for name, fuse in _FUSIONS.items()
        if may_fold_weights or fuse not in _FOLDS_INTO_WEIGHTS
    ]
    has_fused = False
    for conv in convolutions(model.graph.all_nodes()):
        fused = []
        while name := next((name for name, fuse in fusions if fuse(conv)), None):
            fused.append(name)
        if fused:
            report.add("fused", conv, f"with {', '.join(dict.fromkeys(fused))}")
            has_fused = True
        for reader in conv.outputs[0].consumers():
            if is_standard(reader, "BatchNormalization", "Relu"):
                report.add("left", reader, _obstacle(conv))
    if has_fused:
        RemoveUnusedNodesPass()(model)
    return has_fused


def _obstacle(conv: ir.Node) -> str:
    if only_reader(conv.outputs[0]) is None:
        return "the convolution's result is also read elsewhere"
    if conv.attributes.get_int("relu"):
        return "it follows the convolution's ReLU"
    return (
        "its values or the convolution's are not constant, or would leave the range of their type"
    )
