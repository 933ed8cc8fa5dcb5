"""Transformers' detectors, by name or folder, against their own processors."""

import json

import httpx
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.image_transforms import get_size_with_aspect_ratio

import ortdeform
from ortdeform.detection.resizing import with_sides
from ortdeform_torch import export_detector
from pictures import encode
from whole_detectors import (
    assert_same_detections,
    run_export,
    unseen_photographs,
    with_lively_weights,
)

SIDES = {"shortest_edge": 256, "longest_edge": 400}
NAMES = {"id2label": dict(enumerate(["cat", "café", "cup"]))}


def small_backbone(*stages):
    return transformers.ResNetConfig(
        depths=[1] * 4, hidden_sizes=[32, 64, 96, 128], out_indices=list(stages)
    )


def detr():
    layers = {"encoder_layers": 1, "decoder_layers": 1, "num_queries": 20}
    config = transformers.DetrConfig(backbone_config=small_backbone(4), **layers, **NAMES)
    return transformers.DetrForObjectDetection(config)


def deformable_detr(**options):
    layers = {"encoder_layers": 2, "decoder_layers": 2, "num_queries": 50}
    config = transformers.DeformableDetrConfig(
        backbone_config=small_backbone(2, 3, 4), **layers, **NAMES, **options
    )
    return transformers.DeformableDetrForObjectDetection(config)


def real_time(family):
    config = getattr(transformers, f"{family}Config")(decoder_layers=2, num_queries=50, **NAMES)
    return getattr(transformers, f"{family}ForObjectDetection")(config)


SQUARE = {"size": {"height": 256, "width": 320}}
PADDED = {"size": {"max_height": 320, "max_width": 320}, "pad_size": {"height": 320, "width": 320}}
MODELS = {
    "DETR, padded": (detr, "Detr", PADDED),
    "Deformable DETR": (deformable_detr, "DeformableDetr", {"size": SIDES}),
    "Deformable DETR, two-stage": (
        lambda: deformable_detr(two_stage=True, with_box_refine=True, two_stage_num_proposals=50),
        "DeformableDetr",
        {"size": SIDES},
    ),
    "RT-DETR": (lambda: real_time("RTDetr"), "RTDetr", SQUARE),
    "D-FINE": (lambda: real_time("DFine"), "RTDetr", SQUARE),
}


@torch.no_grad()
def infer(model, processor, picture):
    outputs = model(**processor(images=picture, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, 0, [picture.size[::-1]])
    return found["boxes"].numpy(), found["scores"].numpy(), found["labels"].numpy(), None


def saved(name, folder):
    build, family, settings = MODELS[name]
    model, processor = (
        build().eval(),
        getattr(transformers, f"{family}ImageProcessorPil")(**settings),
    )
    with_lively_weights(model, lambda picture: infer(model, processor, picture))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("name", MODELS)
def test_a_folder(name, tmp_path):
    model, processor = saved(name, tmp_path / "model")
    output = run_export(tmp_path / "model", path := tmp_path / "detector.onnx").stdout
    assert ("an input of 320 x 256" if MODELS[name][2] is SQUARE else "free sizes") in output
    assert ortdeform.Detector(path).class_names == ("cat", "café", "cup")
    assert_same_detections(path, lambda picture: infer(model, processor, picture))


def test_sizes_are_rounded_as_it_rounds_them():
    for height, width in np.random.default_rng(0).integers(20, 2000, (50_000, 2)).tolist():
        expected = get_size_with_aspect_ratio((height, width), 800, 1333)
        assert with_sides((height, width), 800, 1333, "transformers") == expected
