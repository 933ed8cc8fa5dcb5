"""The paper's three modules. Each offset branch starts at zero, so each starts out plain."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

from .operators.deform_conv import deform_conv2d
from .operators.deform_psroi_pool import deform_psroi_pool
from .operators.deform_roi_pool import deform_roi_pool
from .operators.node import pair

_NEUTRAL_MASK_SCALE = 2.0
_MMCV_VERSION = 2  # A state dict notes each module's version, and ours has PyTorch's default, 1.


class DeformConv2d(torchvision.ops.DeformConv2d):
    """A drop-in for `nn.Conv2d` whose taps are moved by a second convolution, `conv_offset`.

    `modulated` adds DCNv2's mask, `mask_scale * sigmoid`. The scale is 2, so that the mask starts
    at 1. The layer also loads the checkpoint of a plain `Conv2d`, and those of mmcv's
    `DeformConv2dPack` and `ModulatedDeformConv2dPack`, whose scale is 1. A checkpoint that does
    not show its scale needs `with_mask_scale`.
    """

    mask_scale: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] | str = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        offset_groups: int = 1,
        modulated: bool = False,
    ) -> None:
        if offset_groups < 1 or in_channels % offset_groups:
            raise ValueError(
                f"DeformConv2d: offset_groups is {offset_groups}, "
                f"expected a divisor of in_channels ({in_channels})"
            )
        self._pads, self._extra_pads = _split_padding(padding, kernel_size, stride, dilation)
        window: Any = (kernel_size, stride, self._pads, dilation)
        super().__init__(in_channels, out_channels, *window, groups, bias)
        self.padding = padding if isinstance(padding, str) else self._pads
        self.offset_groups = offset_groups
        self.modulated = modulated
        self._taps = offset_groups * self.kernel_size[0] * self.kernel_size[1]
        self.conv_offset = nn.Conv2d(in_channels, (3 if modulated else 2) * self._taps, *window)
        _zero(self.conv_offset)
        if modulated:
            self.register_buffer("mask_scale", torch.tensor(_NEUTRAL_MASK_SCALE))

    def forward(self, input: Tensor) -> Tensor:
        if any(self._extra_pads):
            below, right = self._extra_pads
            input = F.pad(input, (0, right, 0, below))
        offset, mask = self.conv_offset(input), None
        if self.modulated:
            offset, logits = offset.split([2 * self._taps, self._taps], dim=1)
            mask = logits.sigmoid() * self.mask_scale
        return deform_conv2d(
            input, offset, self.weight, self.bias, self.stride, self._pads, self.dilation, mask
        )

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: dict[str, Any], *rest: Any
    ) -> None:
        if f"{prefix}weight" in state_dict:
            was_plain = load_as_zero_if_absent(
                self.conv_offset, state_dict, f"{prefix}conv_offset."
            )
            if self.modulated and f"{prefix}mask_scale" not in state_dict:
                scale = _NEUTRAL_MASK_SCALE if was_plain else self._shown_scale(prefix, metadata)
                state_dict[f"{prefix}mask_scale"] = self.mask_scale.new_tensor(scale)
        super()._load_from_state_dict(state_dict, prefix, metadata, *rest)

    def _shown_scale(self, prefix: str, metadata: dict[str, Any]) -> float:
        """Our parameters alone have the keys of mmcv's checkpoints, but not its version."""
        if metadata.get("version") == _MMCV_VERSION != self._version:
            return 1.0
        raise RuntimeError(
            f"The checkpoint has offsets but no {f'{prefix}mask_scale'!r}, so it does not show "
            "what the mask's sigmoid is multiplied by. State that, by loading "
            "ortdeform_torch.with_mask_scale(checkpoint, model, scale). The scale is 1 for weights "
            "that were first trained with mmcv or DCNv2, and 2 for those begun with this layer"
        )

    __repr__ = nn.Module.__repr__  # torchvision's would hide the offset branch.

    def extra_repr(self) -> str:
        names = "kernel_size", "stride", "padding", "dilation", "groups", "offset_groups"
        return f"{self.in_channels}, {self.out_channels}, {_describe(self, *names, 'modulated')}"


class DeformRoIPool(nn.Module):
    """RoIAlign whose bins are moved by a fully connected layer, `offset_fc`, on a first pooling."""

    def __init__(
        self,
        channels: int,
        output_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = 0,
        gamma: float = 0.1,
    ) -> None:
        super().__init__()
        self.output_size = tuple(pair(output_size))
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio
        self.gamma = gamma
        bins = self.output_size[0] * self.output_size[1]
        self.offset_fc = nn.Linear(channels * bins, 2 * bins)
        _zero(self.offset_fc)

    def forward(self, input: Tensor, rois: Tensor, spatial_scale: float | None = None) -> Tensor:
        """Pool `input [N, C, H, W]` over `rois [R, 5]` into `[R, C, PH, PW]`.

        `spatial_scale` stands in for the layer's own, so that it can serve maps of several scales.
        """
        scale = self.spatial_scale if spatial_scale is None else spatial_scale
        settings = (self.output_size, scale, self.sampling_ratio, self.gamma)
        plain = deform_roi_pool(input, rois, None, *settings)
        offset = self.offset_fc(plain.flatten(1)).reshape(-1, 2, *self.output_size)
        return deform_roi_pool(input, rois, offset, *settings)

    def extra_repr(self) -> str:
        return _describe(self, "output_size", "spatial_scale", "sampling_ratio", "gamma")


class DeformPSRoIPool(nn.Module):
    """Position-sensitive pooling whose bins are moved by pooled maps of offsets.

    A 1 x 1 convolution, `conv_offset`, makes those maps for each of `offset_classes`. It reads the
    score maps or, as in the paper, the `feature_channels` features that they were made from.
    """

    def __init__(
        self,
        output_dim: int,
        group_size: int,
        pooled_size: int | None = None,
        part_size: int = 0,
        sample_per_part: int = 4,
        spatial_scale: float = 1.0,
        gamma: float = 0.1,
        *,
        offset_classes: int = 1,
        feature_channels: int | None = None,
    ) -> None:
        if offset_classes < 1 or output_dim % offset_classes:
            raise ValueError(
                f"DeformPSRoIPool: offset_classes is {offset_classes}, "
                f"expected a divisor of output_dim ({output_dim})"
            )
        super().__init__()
        self.output_dim = output_dim
        self.group_size = group_size
        self.pooled_size = pooled_size or group_size
        self.part_size = part_size or self.pooled_size
        self.sample_per_part = sample_per_part
        self.spatial_scale = spatial_scale
        self.gamma = gamma
        self.offset_classes = offset_classes
        self.conv_offset = nn.Conv2d(
            feature_channels or output_dim * group_size**2, 2 * offset_classes * group_size**2, 1
        )
        _zero(self.conv_offset)

    def forward(self, input: Tensor, rois: Tensor, features: Tensor | None = None) -> Tensor:
        """Pool score maps `[N, O*g*g, H, W]` over `rois [R, 5]` into `[R, O, P, P]`."""
        pool = functools.partial(
            deform_psroi_pool,
            group_size=self.group_size,
            part_size=self.part_size,
            sample_per_part=self.sample_per_part,
            spatial_scale=self.spatial_scale,
            gamma=self.gamma,
        )
        offset_maps = self.conv_offset(input if features is None else features)
        offset = pool(offset_maps, rois, None, 2 * self.offset_classes, pooled_size=self.part_size)
        return pool(input, rois, offset, self.output_dim, pooled_size=self.pooled_size)

    def extra_repr(self) -> str:
        layout = "output_dim", "group_size", "pooled_size", "part_size", "offset_classes"
        return _describe(self, *layout, "sample_per_part", "spatial_scale", "gamma")


def load_as_zero_if_absent(branch: nn.Module, state_dict: dict[str, Any], prefix: str) -> bool:
    """A plain layer's checkpoint has no offset branch, and means one of zeros. Say if it was so."""
    zeros = {k: torch.zeros_like(v) for k, v in branch.state_dict(prefix=prefix).items()}
    is_absent = zeros.keys().isdisjoint(state_dict)
    if is_absent:
        state_dict.update(zeros)
    return is_absent


def _zero(branch: nn.Module) -> None:
    for parameter in branch.parameters():
        nn.init.zeros_(parameter)


def _split_padding(
    padding: int | Sequence[int] | str,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int],
    dilation: int | Sequence[int],
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The padding of both sides, and what an even kernel needs besides at the bottom and right."""
    if padding == "same" and pair(stride) == [1, 1]:
        totals = [d * (k - 1) for k, d in zip(pair(kernel_size), pair(dilation), strict=True)]
        return tuple(total // 2 for total in totals), tuple(total % 2 for total in totals)
    if padding == "valid":
        return (0, 0), (0, 0)
    if isinstance(padding, str):
        raise ValueError(
            f"DeformConv2d: padding is {padding!r}, expected sizes, 'valid', or 'same' at stride 1"
        )
    return tuple(pair(padding)), (0, 0)


def _describe(module: nn.Module, *names: str) -> str:
    return ", ".join(f"{name}={getattr(module, name)}" for name in names)
