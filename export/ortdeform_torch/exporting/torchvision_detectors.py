"""Makes torchvision's detectors trace as their eager code runs."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection.transform import GeneralizedRCNNTransform


def trace_as_eager_runs(model: nn.Module) -> None:
    for module in model.modules():
        has_stock_resize = getattr(type(module), "resize", None) is GeneralizedRCNNTransform.resize
        if has_stock_resize and module.fixed_size is None:
            module.resize = functools.partial(_resize, module)
        coder: Any = getattr(module, "box_coder", None)
        if type(coder).__name__ == "BoxCoder" and type(coder).__module__.startswith("torchvision."):
            coder.decode = functools.partial(_decode, coder)


def _resize(transform: GeneralizedRCNNTransform, image: Tensor, _: None) -> tuple[Tensor, None]:
    """Eager computes floor(side * scale) in float64, and torchvision's branch for tracing in
    float32. The scaled shorter side is a whole number but for rounding, so at many image sizes the
    two differ by a pixel, and then so does every detection."""
    traced_sides: Any = tuple(image.shape[-2:])
    sides = torch.stack(traced_sides).double()
    limits = torch.tensor([transform.min_size[-1], transform.max_size], dtype=torch.float64)
    scale = (limits / torch.stack([sides.min(), sides.max()])).min()
    size: Any = (sides * scale).long().unbind()  # A trace takes tensors for sizes.
    return F.interpolate(image[None], size, mode="bilinear")[0], None


def _decode(coder: Any, codes: Tensor, boxes: list[Tensor]) -> Tensor:
    """torchvision's branches on there being boxes, so its trace fails where there are none."""
    decoded: Tensor = coder.decode_single(rows := codes.flatten(1), torch.cat(boxes))
    return decoded.reshape(-1, rows.shape[1] // 4, 4)
