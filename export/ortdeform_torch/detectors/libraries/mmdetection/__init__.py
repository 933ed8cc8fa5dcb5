"""mmdetection 3: a config, a checkpoint, and the detector's own `predict`."""

import copy
import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image
from torch import Tensor

from ortdeform.detection.masks import Pasting

from ....exporting.errors import ExportError
from ....exporting.signature import private_copy
from ....intrusions import replaced
from ...checkpoints import Checkpoint
from ...library import Found, LibraryDetector, unsupported
from .pipeline import Pipeline
from .traceable import traceable


class MMDetectionDetector(LibraryDetector):
    library = "mmdetection"
    packages = ("mmdet.models", "mmdet.structures", "mmengine.structures")

    def __init__(self, model: Any) -> None:
        _expect_boxes_from_a_picture(model)
        self._pipeline = Pipeline(model.cfg, model.data_preprocessor)
        settings = _last_head(model).test_cfg or {}
        if settings.get("min_bbox_size", 0) > 0:  # It is in the pixels of the picture as it came.
            raise unsupported("A min_bbox_size above 0 in the last head's test_cfg")
        super().__init__(model, self._pipeline.preprocessing, _pasting(model))

    @classmethod
    def load(cls, path: Path, checkpoint: Checkpoint) -> Self:
        import_mmdetection()
        from mmdet.apis import init_detector
        from mmengine import Config

        config = Config.fromfile(path)
        if "model" not in config:
            raise ExportError(f"{path} has no `model`, expected a whole mmdetection config")
        _expect_no_prompt(config)  # Building would download a language model.
        model = init_detector(config, palette="random", device="cpu")
        checkpoint.load_into(model)
        places = ("dataset_meta", "classes"), ("dataset_meta", "CLASSES"), ("CLASSES",)
        stored = (checkpoint.entry("meta", *place) for place in places)
        model.dataset_meta = {"classes": next(filter(None, stored), None)}
        return cls(model)

    @classmethod
    def from_model(cls, model: Any, config: Any) -> Self:
        from mmengine.model import revert_sync_batchnorm
        from mmengine.registry import init_default_scope

        if (config := config or getattr(model, "cfg", None)) is None:
            raise ExportError("The model has no `cfg`, as init_detector gives it. Pass its config")
        init_default_scope(config.get("default_scope", "mmdet"))
        copied = revert_sync_batchnorm(private_copy(model)).float().cpu().eval()
        copied.cfg = copy.deepcopy(config)
        return cls(copied)

    def infer(self, picture: Image.Image) -> Found:
        from mmdet.apis import inference_detector

        pixels = np.ascontiguousarray(np.asarray(picture)[..., ::-1])
        found = inference_detector(self.model, pixels).pred_instances.numpy()
        return Found(found.bboxes, found.scores, found.labels, found.get("masks"))

    def predict(self, model: Any, image: Tensor) -> list[Tensor]:
        from mmdet.structures import DetDataSample

        padded, sizes = self._pipeline.pad(image)
        sample = DetDataSample()
        for name, value in sizes.items():  # Its constructor would copy them out of the trace.
            sample.set_field(value, name, field_type="metainfo")
        with traceable(model):
            found = model.predict(padded, [sample], rescale=False)[0].pred_instances
        return [found.bboxes, found.scores, found.labels, *([found.masks] if self.pasting else [])]

    def known_names(self) -> tuple[int, list[Any]]:
        from mmdet.registry import DATASETS

        dataset = self.model.cfg.test_dataloader.dataset
        while inner := dataset.get("dataset") or dataset.get("datasets", [None])[0]:
            dataset = inner
        kind = DATASETS.get(dataset.type) if isinstance(dataset.type, str) else dataset.type
        sources = (
            getattr(self.model, "dataset_meta", None),
            dataset.get("metainfo"),
            getattr(kind, "METAINFO", None),
        )
        head = _last_head(self.model)
        lists = [source.get("classes") for source in sources if isinstance(source, Mapping)]
        return getattr(_last(getattr(head, "bbox_head", head)), "num_classes", 1), lists

    def threshold_places(self, model: Any) -> list[tuple[Any, str]]:
        settings = _last_head(model).test_cfg or {}
        return [(settings, "score_thr")] if settings.get("score_thr") else []


def import_mmdetection() -> None:
    """It refuses mmcv 2.2.0 by that number alone, and works with it."""
    import mmcv

    version = "2.1.0" if mmcv.__version__ == "2.2.0" else mmcv.__version__
    with replaced(mmcv, __version__=version):
        importlib.import_module("mmdet")


def _expect_no_prompt(config: Any) -> None:
    if "language_model" in config.model:
        raise unsupported(f"{config.model.type}, which needs a text prompt,")


def _expect_boxes_from_a_picture(model: Any) -> None:
    from mmdet.models import detectors

    name = type(model).__name__
    kinds = (
        detectors.SingleStageDetector,
        detectors.TwoStageDetector,
        detectors.DetectionTransformer,
    )
    _expect_no_prompt(model.cfg)
    if not isinstance(model, kinds) or hasattr(model, "panoptic_fusion_head"):
        raise unsupported(f"{name}, whose head does not begin with boxes in one picture,")
    if isinstance(model, detectors.TwoStageDetector) and not model.with_rpn:
        raise unsupported(f"{name}, which needs proposals,")


def _pasting(model: Any) -> Pasting | None:
    from mmdet.models import FCNMaskHead

    head = _last_head(model)
    if (masks := _last(getattr(head, "mask_head", None))) is None:
        return None
    if (
        getattr(type(masks), "_predict_by_feat_single", None)
        is not FCNMaskHead._predict_by_feat_single
    ):
        raise unsupported(f"The mask head {type(masks).__name__}")
    if head.test_cfg.mask_thr_binary <= 0:
        raise unsupported("A mask_thr_binary of 0 or less")
    return Pasting("box", head.test_cfg.mask_thr_binary)


def _last_head(model: Any) -> Any:
    return getattr(model, "roi_head", None) or model.bbox_head


def _last(stages: Any) -> Any:
    """A cascade has a list of heads."""
    return stages[-1] if hasattr(stages, "__getitem__") else stages
