"""detectron2's whole detectors, from a config and a checkpoint, against its `DefaultPredictor`."""

import pickle
from unittest import mock

import numpy as np
import pytest
import torch
import torchvision
from detectron2 import layers, model_zoo
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model

import ortdeform
from graphs import plugin_nodes
from ortdeform.detection.resizing import with_sides
from ortdeform_torch import ExportError, export_detector
from whole_detectors import assert_same_detections, run_export, with_lively_weights

SMALL = [
    *("MODEL.DEVICE", "cpu", "MODEL.WEIGHTS", "", "MODEL.RPN.POST_NMS_TOPK_TEST", 100),
    *("INPUT.MIN_SIZE_TEST", 224, "INPUT.MAX_SIZE_TEST", 400, "TEST.DETECTIONS_PER_IMAGE", 20),
    *("MODEL.RESNETS.DEFORM_ON_PER_STAGE", [False, False, True, True]),
]
FASTER, MASK = (
    "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml",
    "Misc/mask_rcnn_R_50_FPN_1x_dconv_c3-c5.yaml",
)


def small_config(name, *changes):
    config = model_zoo.get_config(name)
    config.merge_from_list([*SMALL, *changes])
    return config


def by_torchvision(x, offset, mask, weight, bias, stride, padding, dilation, *_):
    """detectron2 has no CPU kernel for the modulated convolution."""
    return torchvision.ops.deform_conv2d(x, offset, weight, bias, stride, padding, dilation, mask)


def infer(predictor, picture):
    namespace = layers.ModulatedDeformConv.forward.__globals__
    with mock.patch.dict(namespace, modulated_deform_conv=by_torchvision):
        found = predictor(np.asarray(picture)[..., ::-1])["instances"]
    masks = found.pred_masks.numpy() if found.has("pred_masks") else None
    return found.pred_boxes.tensor.numpy(), found.scores.numpy(), found.pred_classes.numpy(), masks


def random_predictor(config):
    predictor = DefaultPredictor(config)
    with_lively_weights(predictor.model, lambda picture: infer(predictor, picture))
    return predictor


def as_its_trainer_saves(weights, folder):
    optimizer = {"param_groups": [{"lr": np.float64(0.02)}]}
    torch.save({"model": weights, "trainer": optimizer, "iteration": 9}, folder / "model_final.pth")
    return folder / "model_final.pth"


def as_its_model_zoo_has(weights, folder):
    arrays = {name: tensor.numpy() for name, tensor in weights.items()}
    arrays["proposal_generator.anchor_generator.cell_anchors.0"] = np.zeros((3, 4), np.float32)
    content = {"model": arrays, "__author__": "Detectron2 Model Zoo"}
    (folder / "model_final.pkl").write_bytes(pickle.dumps(content, protocol=4))
    return folder / "model_final.pkl"


@pytest.mark.parametrize(
    ("name", "changes", "save"),
    [
        (FASTER, ["MODEL.RESNETS.DEFORM_MODULATED", True], as_its_trainer_saves),
        (MASK, [], as_its_model_zoo_has),
    ],
    ids=["faster", "mask"],
)
def test_from_a_config_and_a_checkpoint(name, changes, save, tmp_path):
    predictor = random_predictor(config := small_config(name, *changes))
    (source := tmp_path / "config.yaml").write_text(config.dump())
    checkpoint, path = save(predictor.model.state_dict(), tmp_path), tmp_path / "detector.onnx"
    assert (
        "match those of detectron2" in run_export(source, path, "--checkpoint", checkpoint).stdout
    )
    assert plugin_nodes(path).count("DeformConv") == 9
    assert ortdeform.Detector(path).class_names[:2] == ("person", "bicycle")
    assert_same_detections(path, lambda picture: infer(predictor, picture))


def test_a_cascade_in_memory_with_group_norm_and_rgb(tmp_path):
    changes = "MODEL.ROI_MASK_HEAD.NORM", "GN", "INPUT.FORMAT", "RGB"
    predictor = random_predictor(small_config("Misc/cascade_mask_rcnn_R_50_FPN_1x.yaml", *changes))
    report = export_detector(predictor, path := tmp_path / "detector.onnx")
    assert report.has_masks
    assert_same_detections(path, lambda picture: infer(predictor, picture))


LAZY = """
from detectron2 import model_zoo
model = model_zoo.get_config("common/models/mask_rcnn_fpn.py").model
dataloader = model_zoo.get_config("common/data/coco.py").dataloader
dataloader.test.mapper.augmentations[0].update(short_edge_length=224, max_size=400)
model.proposal_generator.post_nms_topk = (100, 100)
model.roi_heads.box_predictor.test_topk_per_image = 20
"""


def test_a_config_in_python(tmp_path):
    plain = "MODEL.RESNETS.DEFORM_ON_PER_STAGE", [False] * 4
    predictor = random_predictor(small_config(MASK, *plain))
    (source := tmp_path / "config.py").write_text(LAZY)
    checkpoint = as_its_trainer_saves(predictor.model.state_dict(), tmp_path)
    report = export_detector(source, path := tmp_path / "detector.onnx", checkpoint=checkpoint)
    assert len(report.class_names) == 80
    assert_same_detections(path, lambda picture: infer(predictor, picture))


def test_a_yaml_config_runs_no_code(tmp_path):
    source, mark = tmp_path / "config.yaml", tmp_path / "ran"
    source.write_text(f"VERSION: !!python/object/apply:os.mkdir ['{mark}']")
    checkpoint = as_its_trainer_saves({"weight": torch.ones(1)}, tmp_path)
    result = run_export(source, tmp_path / "detector.onnx", "--checkpoint", checkpoint, status=1)
    assert "detectron2 cannot load" in result.stderr
    assert not mark.exists()


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml", "keypoint head"),
        ("COCO-PanopticSegmentation/panoptic_fpn_R_50_1x.yaml", "PanopticFPN"),
    ],
)
def test_what_would_be_dropped_is_refused(name, part, tmp_path):
    config = small_config(name)
    with pytest.raises(ExportError, match=f"{part} is not supported"):
        export_detector(build_model(config), tmp_path / "detector.onnx", config=config)


def test_sizes_are_rounded_as_it_rounds_them():
    for height, width in np.random.default_rng(0).integers(2, 400, (20_000, 2)) * 10:
        expected = ResizeShortestEdge.get_output_shape(height, width, 800, 1333)
        assert with_sides((height, width), 800, 1333, "detectron2") == expected
