"""detectron2's R-CNNs, as its `DefaultPredictor` runs them."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ortdeform import Preprocessing
from ortdeform.detection.masks import Pasting

from ...exporting.errors import ExportError
from ...exporting.signature import private_copy
from ...intrusions import replaced, replaced_everywhere
from ...multi_scale import pool_by_level
from ..checkpoints import Checkpoint
from ..library import Found, LibraryDetector, unsupported
from ..suppression import batched_nms

# Older checkpoints hold these, which now come from the config.
_FROM_THE_CONFIG = ("pixel_mean", "pixel_std", "anchor_generator.cell_anchors")


class _Input(NamedTuple):
    """What either kind of config says about the test pictures."""

    resize: Any
    channel_order: Any
    datasets: Sequence[str]

    @classmethod
    def of_yaml(cls, config: Any) -> Self:
        from detectron2.data.transforms import ResizeShortestEdge

        resize = ResizeShortestEdge(config.INPUT.MIN_SIZE_TEST, config.INPUT.MAX_SIZE_TEST)
        return cls(resize, config.INPUT.FORMAT, (*config.DATASETS.TEST, *config.DATASETS.TRAIN))

    @classmethod
    def of_lazy(cls, config: Any) -> Self:
        from detectron2.config import instantiate

        loader = config.dataloader.test
        steps = [instantiate(step) for step in loader.mapper.augmentations]
        if (names := [type(step).__name__ for step in steps]) != ["ResizeShortestEdge"]:
            raise unsupported(f"The list of test augmentations {names}")
        if steps[0].interp != Image.Resampling.BILINEAR:
            raise unsupported("A ResizeShortestEdge other than bilinear")
        datasets = loader.dataset.get("names", [])
        return cls(
            steps[0],
            loader.mapper.image_format,
            [datasets] if isinstance(datasets, str) else datasets,
        )


class Detectron2Detector(LibraryDetector):
    library = "detectron2"
    packages = ("detectron2.modeling", "detectron2.structures")

    def __init__(self, model: Any, config: Any) -> None:
        from detectron2.modeling import GeneralizedRCNN

        if getattr(type(model), "inference", None) is not GeneralizedRCNN.inference:
            raise unsupported(f"The architecture {type(model).__name__}")
        if model.proposal_generator is None:
            raise unsupported("A model that needs proposals")
        if getattr(model.roi_heads, "keypoint_on", False):
            raise unsupported("The keypoint head")
        if type(model.roi_heads).__name__ == "RROIHeads":
            raise unsupported("RROIHeads, whose boxes are rotated,")
        self._input = _Input.of_yaml(config) if "INPUT" in config else _Input.of_lazy(config)
        shorter, longer = self._input.resize.short_edge_length[0], self._input.resize.max_size
        steps = Preprocessing(channel_order=self._input.channel_order, max_value=255)
        if shorter:
            longer = None if longer == sys.maxsize else longer
            steps = replace(steps, shorter_side=shorter, longer_side=longer, rounding="detectron2")
        super().__init__(model, steps, Pasting() if model.roi_heads.mask_on else None)

    @classmethod
    def load(cls, path: Path, checkpoint: Checkpoint) -> Self:
        from detectron2.config import LazyConfig, get_cfg, instantiate
        from detectron2.modeling import build_model

        if path.suffix == ".py":
            model = instantiate((config := LazyConfig.load(str(path))).model)
        else:
            (config := get_cfg()).merge_from_file(str(path), allow_unsafe=False)
            config.MODEL.DEVICE = "cpu"
            model = build_model(config)
        _rename_if_foreign(checkpoint, model.state_dict())
        checkpoint.load_into(model, lambda name: any(part in name for part in _FROM_THE_CONFIG))
        return cls(model.eval(), config)

    @classmethod
    def from_model(cls, model: Any, config: Any) -> Self:
        from detectron2.engine import DefaultPredictor

        if isinstance(model, DefaultPredictor):
            model, config = model.model, config or model.cfg
        if config is None:
            raise ExportError("Pass the model's config too, or give its DefaultPredictor")
        return cls(private_copy(model).float(), config)

    def infer(self, picture: Image.Image) -> Found:
        from detectron2.engine import DefaultPredictor

        predictor = object.__new__(DefaultPredictor)  # Its constructor would load other weights.
        predictor.model, predictor.aug = self.model, self._input.resize
        predictor.input_format = self._input.channel_order
        found = predictor(np.asarray(picture)[..., ::-1])["instances"]
        fields = [found.pred_boxes.tensor, found.scores, found.pred_classes]
        return Found(*(x.numpy() for x in fields + ([found.pred_masks] if self.pasting else [])))

    def predict(self, model: Any, image: Tensor) -> list[Tensor]:
        from detectron2 import layers
        from detectron2.modeling.poolers import ROIPooler

        with (
            replaced(ROIPooler, forward=_pool),
            replaced_everywhere(layers.batched_nms, batched_nms),
        ):
            (found,) = model.inference([{"image": image[0]}], do_postprocess=False)
        fields = [found.pred_boxes.tensor, found.scores, found.pred_classes]
        if self.pasting:
            fields.append(found.pred_masks[:, 0])
        (rows,) = torch.where(found.pred_boxes.nonempty())  # As its post-processing does.
        return [field[rows] for field in fields]

    def known_names(self) -> tuple[int, list[Any]]:
        from detectron2.data import MetadataCatalog

        known = [
            MetadataCatalog.get(name) for name in self._input.datasets if name in MetadataCatalog
        ]
        return self.model.roi_heads.num_classes, [facts.get("thing_classes") for facts in known]

    def threshold_places(self, model: Any) -> list[tuple[Any, str]]:
        name = "test_score_thresh"
        return [(layer, name) for layer in model.modules() if hasattr(layer, name)]


def _rename_if_foreign(checkpoint: Checkpoint, own: dict[str, Tensor]) -> None:
    """A `.pkl` may have the names of the first Detectron, or ask to be matched by their ends."""
    from detectron2.checkpoint.c2_model_loading import align_and_update_state_dicts

    author, weights = checkpoint.entry("__author__"), checkpoint.weights
    is_caffe2 = checkpoint.path.suffix == ".pkl" and author in (None, "Caffe2")
    if (is_caffe2 or checkpoint.entry("matching_heuristics")) and not own.keys() <= weights.keys():
        weights = {name: x for name, x in weights.items() if not name.endswith("_momentum")}
        checkpoint.weights = align_and_update_state_dicts(own, weights, is_caffe2)


def _pool(pooler: Any, x: list[Tensor], box_lists: list[Any]) -> Tensor:
    """detectron2's copies the whole result once for each level."""
    from detectron2.modeling.poolers import assign_boxes_to_levels

    (boxes,) = (entry.tensor for entry in box_lists)
    rois = torch.cat([torch.zeros_like(boxes[:, :1]), boxes], dim=1)
    if len(x) == 1:
        pooled: Tensor = pooler.level_poolers[0](x[0], rois)
        return pooled
    rule = pooler.min_level, pooler.max_level, pooler.canonical_box_size, pooler.canonical_level
    levels = assign_boxes_to_levels(box_lists, *rule)
    return pool_by_level(
        rois, levels, len(x), lambda level, own: pooler.level_poolers[level](x[level], own)
    )
