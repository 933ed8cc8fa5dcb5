"""Each operator in PyTorch, with a node's inputs and attributes."""

import torch.nn.functional as F
import torchvision

import ortdeform_torch


def _eager_conv(x, weight, offset, bias, mask, *, strides, pads, dilations, **others):
    if others.get("mask_in_offset"):
        offset, logits = offset.split(offset.shape[1] // 3 * 2, dim=1)
        mask = logits.sigmoid()
    # Zeros around the map are the same as padding, and they may be asymmetric.
    top, left, bottom, right = pads
    x = F.pad(x, (left, right, top, bottom))
    output = torchvision.ops.deform_conv2d(x, offset, weight, bias, strides, 0, dilations, mask)
    return output.relu() if others.get("relu") else output


def _eager_roi_pool(x, rois, offset, *, pooled_height, pooled_width, **settings):
    size = (pooled_height, pooled_width)
    return ortdeform_torch.deform_roi_pool(x, rois, offset, size, **settings)


EAGER = {
    "DeformConv": _eager_conv,
    "DeformRoIPool": _eager_roi_pool,
    "DeformPSRoIPool": ortdeform_torch.deform_psroi_pool,
}
