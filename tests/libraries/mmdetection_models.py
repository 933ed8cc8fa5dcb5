"""mmdetection's own configs, made small, with random weights and with its own inference."""

import contextlib
import copy
from pathlib import Path
from unittest import mock

import mmcv
import numpy as np
import torch
from mmcv import ops
from mmengine import Config

from whole_detectors import with_lively_weights

with mock.patch.object(mmcv, "__version__", "2.1.0"):  # It refuses 2.2.0 by number alone.
    import mmdet
from mmdet.apis import inference_detector, init_detector
from mmdet.models import DINO, DeformableDETR
from mmdet.utils import get_test_pipeline_cfg

CONFIGS = Path(mmdet.__file__).parent / ".mim" / "configs"
SMALL_SCALE, FEW_PROPOSALS = (512, 288), 100


def small_config(name):
    config = Config.fromfile(CONFIGS / name)
    with contextlib.suppress(AttributeError, RuntimeError):  # Some have no test pipeline.
        for step in get_test_pipeline_cfg(config):
            if "scale" in step:
                step.scale = SMALL_SCALE
    if proposals := (config.model.get("test_cfg") or {}).get("rpn"):
        proposals.max_per_img = FEW_PROPOSALS
    if "num_queries" in config.model:
        config.model.num_queries = FEW_PROPOSALS
    return config


def build(config):
    model = init_detector(copy.deepcopy(config), palette="random", device="cpu")
    model.cfg = config  # Building a DETR changes its config, to one that cannot be built.
    if isinstance(model, DeformableDETR):  # It leaves there whatever the memory held.
        model.level_embed.data.normal_(generator=torch.Generator().manual_seed(0))
    return model


def random_model(config):
    model = build(config)
    with_lively_weights(model, lambda picture: infer(model, picture))
    if isinstance(model, DINO):  # Its queries go to proposals by rank, and near ties change places.
        model.query_embedding.weight.data *= 1e-3
    return model


def save(model, folder):
    model.cfg.dump(config := folder / "config.py")
    torch.save({"state_dict": model.state_dict()}, checkpoint := folder / "epoch_1.pth")
    return config, checkpoint


def infer(model, picture):
    with mock.patch.dict(ops.DeformRoIPool.forward.__globals__, deform_roi_pool=by_roi_align):
        pixels = np.asarray(picture)[..., ::-1].copy()
        found = inference_detector(model, pixels).pred_instances.numpy()
    return found.bboxes, found.scores, found.labels, found.get("masks")


def by_roi_align(x, rois, offset, size, scale, ratio, gamma):
    """mmcv has no CPU kernel for this pooling, but each moved bin is its RoIAlign of one bin."""
    if offset is None:
        return ops.roi_align(x, rois, size, scale, ratio)
    rows, columns = size
    sides = (rois[:, 3:] - rois[:, 1:3])[:, :, None, None]
    bins = sides / torch.tensor([columns, rows])[:, None, None]
    places = torch.stack(torch.meshgrid(torch.arange(columns), torch.arange(rows), indexing="xy"))
    starts = rois[:, 1:3, None, None] + places * bins + gamma * sides * offset
    images = rois[:, :1, None, None].expand(-1, 1, rows, columns)
    moved = torch.cat([images, starts, starts + bins], dim=1).permute(0, 2, 3, 1).reshape(-1, 5)
    pooled = ops.roi_align(x, moved.contiguous(), 1, scale, ratio)
    return pooled.reshape(len(rois), rows, columns, -1).permute(0, 3, 1, 2).contiguous()
