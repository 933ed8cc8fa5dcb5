"""Each operator in PyTorch, with a node's inputs and attributes."""

import torch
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


def _eager_attention(x, shapes, locations, weights, points, origins, scales, padding, softmax=0):
    if scales is not None:
        locations = locations * scales
    if origins is not None:
        locations = origins + locations
    if padding is not None:
        x = x.masked_fill(padding[..., None, None], 0)
    if softmax:
        weights = weights.flatten(3).softmax(-1)
    counts = None if points is None else points.tolist()
    return ortdeform_torch.deform_attention(x, shapes, locations, weights, counts)


def _depthwise_conv_v3(x, offset, mask, *, kernel_shape, group, offset_scale=1.0, **others):
    """torchvision's convolution with weights of 1, and with the taps and offsets in its order."""
    (height, width), (batch, *plane, _) = kernel_shape, offset.shape
    removed, dilations = others.get("remove_center", 0), others.get("dilations", [1, 1])
    taps, middle = height * width - removed, width // 2 * height + height // 2
    if mask is None:
        packed = offset[..., : 3 * group * taps].reshape(batch, *plane, group, 3 * taps)
        offset, mask = packed[..., : 2 * taps], packed[..., 2 * taps :]
    mask = mask.reshape(batch, *plane, group, taps, 1)
    mask = mask.softmax(4) if others.get("softmax") else mask
    fields = torch.cat([offset.reshape(batch, *plane, group, taps, 2), mask], 5)
    if removed:
        before, after = fields.tensor_split([middle], 4)
        fields = torch.cat([F.pad(before, (0, 0, 0, 1)), after], 4)
    dx, dy, mask = fields.unflatten(4, (width, height)).permute(6, 0, 3, 5, 4, 1, 2)
    rows, columns = (
        torch.arange(size, device=x.device) * gap - gap * (size - 1) // 2
        for size, gap in zip(kernel_shape, dilations, strict=True)
    )
    dy = offset_scale * dy + (offset_scale - 1) * rows[:, None, None, None]
    dx = offset_scale * dx + (offset_scale - 1) * columns[:, None, None]
    return _eager_conv(
        x.permute(0, 3, 1, 2),
        x.new_ones(x.shape[3], 1, height, width),
        torch.stack([dy, dx], 4).flatten(1, 4),
        None,
        mask.flatten(1, 3),
        strides=others.get("strides", [1, 1]),
        pads=others.get("pads", [0] * 4),
        dilations=dilations,
    ).permute(0, 2, 3, 1)


EAGER = {
    "DeformConv": _eager_conv,
    "DeformRoIPool": _eager_roi_pool,
    "DeformPSRoIPool": ortdeform_torch.deform_psroi_pool,
    "DeformAttention": _eager_attention,
    "DeformConvV3": _depthwise_conv_v3,
}
