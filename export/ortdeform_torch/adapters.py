"""Other libraries' autograd functions, said with our operators.

Each of their layers ends in one of these functions, so adapting them covers subclasses and direct
calls too. The libraries are never imported, and copies of their code are common, so a function is
known by its class's name and by its parameters' names.
"""

import contextlib
import functools
import inspect
import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torchvision.ops import nms

from ortdeform.graph.helpers.reading import Window

from .intrusions import removed, replaced, replaced_everywhere
from .operators.deform_attention import deform_attention
from .operators.deform_conv import deform_conv2d
from .operators.deform_conv_v3 import deform_conv_v3
from .operators.deform_psroi_pool import deform_psroi_pool
from .operators.deform_roi_pool import deform_roi_pool, roi_align
from .operators.node import pair

Sizes = int | Sequence[int]
Chooser = Callable[[str, Callable[[], Tensor], functools.partial[Tensor]], Tensor]
"""Takes a function's name, a call of our code and one of its own, and returns the result to use."""


def _convolution(
    input: Tensor,
    weight: Tensor,
    offset: Tensor | None = None,
    mask: Tensor | None = None,
    offset_mask: Tensor | None = None,
    bias: Tensor | bool | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    deformable_groups: int = 1,
    im2col_step: int = 0,
) -> Tensor:
    if offset_mask is not None:  # One copy of DCNv2 takes the offsets and the logits as one.
        *halves, logits = offset_mask.chunk(3, dim=1)
        offset, mask = torch.cat(halves, dim=1), logits.sigmoid()
    if offset is None or input.dim() != 4:
        raise ValueError(f"DeformConv: input has {input.dim()} axes, expected 4, and offsets")
    kernel = [int(size) for size in weight.shape[2:]]
    channels = [groups * int(weight.shape[1]), 2 * deformable_groups * kernel[0] * kernel[1]]
    if (found := [int(input.shape[1]), int(offset.shape[1])]) != channels:
        raise ValueError(f"DeformConv: input and offset have {found} channels, expected {channels}")
    if mask is not None:
        window = Window.of(kernel, 2 * pair(padding), pair(stride), pair(dilation))
        plane = window.over(list(input.shape[2:]))
        offset, mask = _as_read(offset, plane), _as_read(mask, plane)
    bias = bias if isinstance(bias, Tensor) else None  # In v1 it is a flag, and always False.
    return deform_conv2d(input, offset, weight, bias, stride, padding, dilation, mask)


def _as_read(given: Tensor, plane: list[int]) -> Tensor:
    """The v2 kernels take a larger tensor's first values, and DyHead and DBNet rely on that."""
    batch, channels, height, width = given.shape
    if height == plane[0] and width == plane[1]:
        return given
    if height * width < plane[0] * plane[1]:
        raise ValueError(
            f"DeformConv: offset or mask has shape {list(given.shape)}, "
            f"which is smaller than the output's height and width, {plane}"
        )
    return given.flatten(1)[:, : channels * plane[0] * plane[1]].reshape(batch, channels, *plane)


def _roi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor | None,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    gamma: float = 0.1,
) -> Tensor:
    if offset is not None and offset.dim() == 1 and offset.numel() == 0:
        offset = None
    ratio = int(sampling_ratio)
    return deform_roi_pool(input, rois, offset, output_size, spatial_scale, ratio, gamma)


def _psroi_pool(
    input: Tensor,
    rois: Tensor,
    offset: Tensor,
    spatial_scale: float,
    pooled_size: Sizes,
    output_dim: int,
    no_trans: bool,
    group_size: int = 1,
    part_size: int | None = None,
    sample_per_part: int = 4,
    trans_std: float = 0.0,
) -> Tensor:
    side, other_side = pair(pooled_size)
    if side != other_side:
        raise ValueError(f"DeformPSRoIPool: pooled_size is {pooled_size}, expected a square")
    layout = output_dim, group_size, side, part_size or 0, sample_per_part
    shifts = None if no_trans else offset
    return deform_psroi_pool(input, rois, shifts, *layout, spatial_scale, trans_std)


def _attention(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int = 0,
) -> Tensor:
    return deform_attention(value, value_spatial_shapes, sampling_locations, attention_weights)


def _convolution_v3(
    input: Tensor,
    kernel_h: int,
    kernel_w: int,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    group_channels: int,
    offset_scale: float,
    offset: Tensor | None = None,
    mask: Tensor | None = None,
    offset_mask: Tensor | None = None,
    im2col_step: int = 0,
    remove_center: bool = False,
) -> Tensor:
    shifts = offset_mask if offset is None else offset
    assert shifts is not None
    window = (kernel_h, kernel_w), (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w)
    return deform_conv_v3(input, shifts, mask, *window, groups, offset_scale, remove_center)


def _nms(
    bboxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    offset: int,
    score_threshold: float,
    max_num: int,
) -> Tensor:
    def kept(boxes: Tensor, scores: Tensor) -> Tensor:
        indices: Tensor = nms(boxes, scores, iou_threshold)
        return indices[:max_num] if max_num > 0 else indices

    if offset:  # Its boxes include their last pixel.
        bboxes = torch.cat([bboxes[:, :2], bboxes[:, 2:] + offset], dim=1)
    if score_threshold <= 0:
        return kept(bboxes, scores)
    (candidates,) = torch.where(scores > score_threshold)
    return candidates[kept(bboxes[candidates], scores[candidates])]


def _in_one_suppression(
    batched_nms: Callable[..., Any],
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    nms_cfg: dict[str, Any] | None,
    class_agnostic: bool = False,
) -> Any:
    """With many boxes mmcv loops over the classes that it finds, and a trace would keep those."""
    if nms_cfg is not None and isinstance(boxes.shape[0], Tensor):  # As it is in a trace.
        nms_cfg = {**nms_cfg, "split_thr": math.inf}
    return batched_nms(boxes, scores, idxs, nms_cfg, class_agnostic)


_ADAPTERS: dict[str, Callable[..., Tensor]] = {
    # mmcv
    "DeformConv2dFunction": _convolution,
    "ModulatedDeformConv2dFunction": _convolution,
    "DeformRoIPoolFunction": _roi_pool,
    "MultiScaleDeformableAttnFunction": _attention,
    "NMSop": _nms,
    "RoIAlignFunction": roi_align,
    # Copies of mmcv's code from before it left mmdetection, as in BasicSR and DBNet
    "DeformConvFunction": _convolution,
    "ModulatedDeformConvFunction": _convolution,
    "DeformRoIPoolingFunction": _psroi_pool,
    # detectron2
    "_DeformConv": _convolution,
    "_ModulatedDeformConv": _convolution,
    # DCNv2, and its older copy in CenterNet
    "_DCNv2": _convolution,
    "_DCNv2Pooling": _psroi_pool,
    "DCNv2Function": _convolution,
    "DCNv2PoolingFunction": _psroi_pool,
    # Deformable DETR and its descendants, and BEVFormer's two copies of mmcv's
    "MSDeformAttnFunction": _attention,
    "MultiScaleDeformableAttnFunction_fp16": _attention,
    "MultiScaleDeformableAttnFunction_fp32": _attention,
    # InternImage and FlashInternImage
    "DCNv3Function": _convolution_v3,
    "DCNv4Function": _convolution_v3,
}
_SYNONYMS = {
    "data": "input",
    "deform_groups": "deformable_groups",
    "deformable_group": "deformable_groups",
    "group": "groups",
    "out_channels": "output_dim",
    "out_size": "pooled_size",
}


@contextlib.contextmanager
def adapted_functions(choose: Chooser) -> Iterator[None]:
    """While active, this thread's calls of the known functions run our operators."""
    with contextlib.ExitStack() as stack:
        for function in set(_subclasses(Function)):
            adapter = _ADAPTERS.get(function.__name__)
            if adapter and "forward" in vars(function) and _takes_its_arguments(adapter, function):
                _adapt(function, adapter, choose, stack)
        if mmcv := sys.modules.get("mmcv.ops.nms"):
            traceable = functools.partial(_in_one_suppression, mmcv.batched_nms)
            stack.enter_context(replaced_everywhere(mmcv.batched_nms, traceable))
        yield


def _subclasses(base: type[Function]) -> Iterator[type[Function]]:
    for derived in base.__subclasses__():
        yield derived
        yield from _subclasses(derived)


def _takes_its_arguments(adapter: Callable[..., Tensor], function: type[Function]) -> bool:
    _context, *names = inspect.signature(function.forward).parameters
    return {_SYNONYMS.get(name, name) for name in names} <= {*inspect.signature(adapter).parameters}


def _adapt(
    function: type[Function],
    adapter: Callable[..., Tensor],
    choose: Chooser,
    stack: contextlib.ExitStack,
) -> None:
    own, thread = function.forward, threading.get_ident()
    name = f"{function.__module__}.{function.__name__}"
    parameters = inspect.signature(adapter).parameters
    # Before PyTorch 1.3 a function was an object, which kept its settings and was called.
    is_object = not isinstance(vars(function)["forward"], staticmethod)

    def forward(context: Any, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return own(context, *args, **kwargs)
        bound = inspect.signature(own).bind(context, *args, **kwargs)
        bound.apply_defaults()
        _context, *arguments = bound.arguments.items()
        given = {_SYNONYMS.get(key, key): x for key, x in [*vars(context).items(), *arguments]}
        ours = functools.partial(adapter, **{key: given[key] for key in given.keys() & parameters})
        return choose(name, ours, functools.partial(own, context, *args, **kwargs))

    # Programs keep `function.apply` under names of their own, but it looks `forward` up each time.
    if is_object:
        stack.enter_context(replaced(function, __call__=forward))
    else:
        stack.enter_context(replaced(function, forward=staticmethod(forward)))
    if "symbolic" in vars(function):  # TorchScript would write its node instead.
        stack.enter_context(removed(function, "symbolic"))
