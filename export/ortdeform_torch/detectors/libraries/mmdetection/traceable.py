"""The few functions that mmdetection's heads share and that cannot be traced as they are."""

import contextlib
import functools
import inspect
from collections.abc import Iterator, MutableMapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from ....intrusions import replaced
from ....multi_scale import pool_by_level
from ...general_trace import Limit
from ...library import unsupported


@contextlib.contextmanager
def traceable(model: Any) -> Iterator[None]:
    from mmcv import _ext
    from mmdet.models import FCNMaskHead, SingleRoIExtractor

    for layer in model.modules():
        _state_limits(getattr(layer, "test_cfg", None))
    compiled = inspect.getmembers(_ext, inspect.isbuiltin)
    refusals = {name: functools.partial(_refuse, name) for name, _ in compiled}
    with (
        # Its own branches for ONNX import a package that it no longer has.
        replaced(torch.onnx, is_in_onnx_export=lambda: False),
        replaced(SingleRoIExtractor, forward=_extract_rois),
        replaced(FCNMaskHead, _predict_by_feat_single=_maps_of_masks),
        replaced(_ext, **refusals),
    ):
        yield


def _state_limits(settings: Any) -> None:
    if not isinstance(settings, MutableMapping):
        return
    if settings.get("nms_pre", 0) > 0:
        settings["nms_pre"] = Limit(settings["nms_pre"])
    if not (suppression := settings.get("nms")):
        return
    if (kind := suppression.get("type", "nms")) != "nms":
        raise unsupported(f"{kind} in test_cfg, in place of plain nms,")
    if "max_per_img" in settings:  # It may stop there.
        suppression.setdefault("max_num", settings["max_per_img"])


def _extract_rois(
    extractor: Any, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None
) -> Tensor:
    """mmdetection's leaves out each level without RoIs, and mmcv's deformable layers cannot take
    none. So each level gets a spare one."""
    count = len(feats)
    if count == 1:
        pooled: Tensor = extractor.roi_layers[0](feats[0], rois)
        return pooled
    levels = torch.cat([extractor.map_roi_levels(rois, count), torch.arange(count)])
    if roi_scale_factor is not None:
        rois = extractor.roi_rescale(rois, roi_scale_factor)
    return pool_by_level(
        torch.cat([rois, torch.zeros(count, 5)]),
        levels,
        count,
        lambda level, own: extractor.roi_layers[level](feats[level], own),
        wanted=rois.shape[0],
    )


def _maps_of_masks(
    head: Any, mask_preds: Tensor, labels: Tensor, activate_map: bool = False, **_: Any
) -> Tensor:
    """`Detector` pastes them, and only those that are asked for."""
    rows = torch.arange(mask_preds.shape[0])
    maps = mask_preds[:, 0] if head.class_agnostic else mask_preds[rows, labels]
    return maps if activate_map else maps.sigmoid()


def _refuse(name: str, *args: Any, **kwargs: Any) -> NoReturn:
    """The tracer cannot see into compiled code, and would keep its result as a constant."""
    raise unsupported(f"mmcv's compiled operator {name}")
