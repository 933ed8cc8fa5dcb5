"""Making a plain model deformable, with its output unchanged until training moves the offsets."""

import copy
import functools
import math
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn
from torchvision.ops import MultiScaleRoIAlign

from .layers import DeformConv2d, DeformPSRoIPool, DeformRoIPool, load_as_zero_if_absent
from .multi_scale import MultiScaleDeformRoIPool

OFFSET_LR_SHARE = 0.1  # See the ablation in docs/training.md.
_OFFSET_BRANCHES = {
    DeformConv2d: "conv_offset",
    DeformRoIPool: "offset_fc",
    DeformPSRoIPool: "conv_offset",
}


def deformify(
    model: nn.Module, pattern: str, *, modulated: bool = False, offset_groups: int = 1
) -> nn.Module:
    """Replace each `Conv2d` whose name matches the glob with a `DeformConv2d`, and return `model`.

    The new layers share the old ones' parameters, so frozen weights stay frozen. The offset
    branches are trainable. If any match cannot be converted, nothing is changed.
    """
    branches = _offset_branches(model)
    layers = {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, nn.Conv2d) and module not in branches
    }
    obstacles = {name: _obstacle(layer, offset_groups) for name, layer in layers.items()}
    candidates = _listed([name for name, obstacle in obstacles.items() if not obstacle])
    matches = [name for name in layers if fnmatchcase(name, pattern)]
    if not matches:
        raise ValueError(f"{pattern!r} matches no plain Conv2d. The candidates are: {candidates}")
    for name in matches:
        if obstacles[name]:
            raise ValueError(
                f"{name!r} cannot be made deformable: {obstacles[name]}. "
                f"The candidates are: {candidates}"
            )

    matched = {layers[name] for name in matches}
    replacements = {layer: _deformable(layer, modulated, offset_groups) for layer in matched}
    for name, layer in layers.items():  # A layer with two names is replaced under both.
        if layer is model:
            return replacements[layer]
        if layer in replacements:
            model.set_submodule(name, replacements[layer])
    return model


def deformify_pooling(
    detector: nn.Module, pattern: str = "*box_roi_pool", *, channels: int | None = None
) -> nn.Module:
    """Make each `MultiScaleRoIAlign` whose name matches the glob deformable, and return `detector`.

    `channels` are those of the feature maps, and by default `detector.backbone.out_channels`.
    """
    pools = {
        name: module
        for name, module in detector.named_modules()
        if name and type(module) is MultiScaleRoIAlign
    }
    matches = [name for name in pools if fnmatchcase(name, pattern)]
    if not matches:
        raise ValueError(
            f"{pattern!r} matches no plain MultiScaleRoIAlign. The candidates are: {_listed(pools)}"
        )
    channels = channels or getattr(getattr(detector, "backbone", None), "out_channels", None)
    if channels is None:
        raise ValueError("The model has no backbone.out_channels, so `channels` must be given")

    like = next(detector.parameters(), torch.empty(0))
    for name in matches:
        with torch.random.fork_rng(devices=[]):
            pool = MultiScaleDeformRoIPool(pools[name], channels)
        detector.set_submodule(name, pool.to(like.device, like.dtype).train(pools[name].training))
        parent, _, child = name.rpartition(".")
        hook = functools.partial(_load_plain_heads, child)
        detector.get_submodule(parent).register_load_state_dict_pre_hook(hook)
    return detector


def _load_plain_heads(
    pool: str, heads: nn.Module, state_dict: dict[str, Any], prefix: str, *_: object
) -> None:
    """A plain pooling has no weights, so only its neighbours' show that a checkpoint covers it."""
    if any(key.startswith(prefix) for key in state_dict):
        load_as_zero_if_absent(heads.get_submodule(pool), state_dict, f"{prefix}{pool}.")


def with_mask_scale(
    checkpoint: Mapping[str, Any], model: nn.Module, scale: float
) -> dict[str, Any]:
    """A copy of `checkpoint` that states `scale` for each modulated layer of `model` that has
    offsets in it but no scale, as in an average of parameters."""
    if not 0 < scale < math.inf:
        raise ValueError(f"scale is {scale}, expected a positive number, usually 1 or 2")
    stated = copy.copy(checkpoint) if isinstance(checkpoint, dict) else dict(checkpoint)
    for name, layer in model.named_modules(remove_duplicate=False):
        prefix = f"{name}." if name else ""
        is_modulated = isinstance(layer, DeformConv2d) and layer.modulated
        if is_modulated and f"{prefix}conv_offset.weight" in stated:
            stated.setdefault(f"{prefix}mask_scale", torch.tensor(float(scale)))
    return stated


def offset_parameters(model: nn.Module) -> list[nn.Parameter]:
    """The parameters of all offset branches."""
    return [parameter for branch in _offset_branches(model) for parameter in branch.parameters()]


def parameter_groups(
    model: nn.Module, offset_lr: float | None = None, *, lr: float | None = None
) -> list[dict[str, Any]]:
    """An optimizer's `params`, which give the offset branches a learning rate of their own.

    Give `lr`, the rate of all other weights, and the offsets get the recommended tenth of it.
    `offset_lr` sets theirs outright.
    """
    if offset_lr is None:
        if lr is None:
            raise ValueError("parameter_groups needs lr, or offset_lr")
        offset_lr = OFFSET_LR_SHARE * lr
    offsets = dict.fromkeys(offset_parameters(model))
    others = [parameter for parameter in model.parameters() if parameter not in offsets]
    main_rate = {} if lr is None else {"lr": lr}
    return [{"params": others, **main_rate}, {"params": list(offsets), "lr": offset_lr}]


def _offset_branches(model: nn.Module) -> list[nn.Module]:
    return [
        module.get_submodule(branch)
        for module in model.modules()
        for layer, branch in _OFFSET_BRANCHES.items()
        if isinstance(module, layer)
    ]


def _obstacle(layer: nn.Conv2d, offset_groups: int) -> str | None:
    for method in ("forward", "_conv_forward"):
        if getattr(getattr(layer, method), "__func__", None) is not getattr(nn.Conv2d, method):
            return f"{type(layer).__name__} has a {method} of its own"
    if isinstance(layer.weight, nn.UninitializedParameter):
        return "it is lazy, and has not run yet"
    if not isinstance(layer.weight, nn.Parameter):
        return "its weight is computed, as by weight normalisation or pruning"
    if layer._forward_pre_hooks or layer._forward_hooks:
        return "it has hooks, which would be lost"
    if layer.padding_mode != "zeros":
        return f"its padding_mode is {layer.padding_mode!r}, and moved taps read zeros off the map"
    if offset_groups > 0 and layer.in_channels % offset_groups:
        return f"offset_groups ({offset_groups}) does not divide its {layer.in_channels} channels"
    return None


def _deformable(plain: nn.Conv2d, modulated: bool, offset_groups: int) -> DeformConv2d:
    with torch.random.fork_rng(devices=[]):  # The random weights are not kept.
        layer = DeformConv2d(
            plain.in_channels,
            plain.out_channels,
            plain.kernel_size,
            plain.stride,
            plain.padding,
            plain.dilation,
            plain.groups,
            offset_groups=offset_groups,
            modulated=modulated,
        )
    layer.to(plain.weight.device, plain.weight.dtype).train(plain.training)
    layer.weight, layer.bias = plain.weight, plain.bias
    return layer


def _listed(names: Collection[str]) -> str:
    return ", ".join(map(repr, names)) or "none"
