"""Makes torchvision's traced detectors resize an image to the size that their eager code does.

Eager computes floor(side * scale) in float64, and torchvision's branch for tracing in float32.
The scaled shorter side is a whole number but for rounding, so at many image sizes the two differ
by a pixel, and then so does every detection.
"""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection.transform import GeneralizedRCNNTransform


def resize_as_eager_does(model: nn.Module) -> None:
    for module in model.modules():
        has_stock_resize = getattr(type(module), "resize", None) is GeneralizedRCNNTransform.resize
        if has_stock_resize and module.fixed_size is None:
            module.resize = functools.partial(_resize, module)


def _resize(transform: GeneralizedRCNNTransform, image: Tensor, _: None) -> tuple[Tensor, None]:
    sides = torch._shape_as_tensor(image)[-2:].double()
    limits = torch.tensor([transform.min_size[-1], transform.max_size], dtype=torch.float64)
    scale = (limits / torch.stack([sides.min(), sides.max()])).min()
    size: Any = (sides * scale).long().unbind()  # A trace takes tensors for sizes.
    return F.interpolate(image[None], size, mode="bilinear")[0], None
