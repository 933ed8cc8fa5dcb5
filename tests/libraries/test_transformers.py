"""Transformers' detectors, by name or folder, against their own processors."""

import re

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.image_transforms import get_size_with_aspect_ratio

import ortdeform
from graphs import op_types, plugin_nodes
from ortdeform.detection.resizing import with_sides
from ortdeform_torch import export_detector
from pictures import encode
from servers import served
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
    "DETR, padded": (detr, "DetrImageProcessor", PADDED),
    "Deformable DETR": (deformable_detr, "DeformableDetrImageProcessor", {"size": SIDES}),
    "Deformable DETR, two-stage": (
        lambda: deformable_detr(two_stage=True, with_box_refine=True, two_stage_num_proposals=50),
        "DeformableDetrImageProcessorPil",
        {"size": SIDES},
    ),
    "RT-DETR": (lambda: real_time("RTDetr"), "RTDetrImageProcessor", SQUARE),
    "D-FINE": (lambda: real_time("DFine"), "RTDetrImageProcessor", SQUARE),
}


@torch.no_grad()
def infer(model, processor, picture):
    outputs = model(**processor(images=picture, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, 0, [picture.size[::-1]])
    return found["boxes"].numpy(), found["scores"].numpy(), found["labels"].numpy(), None


def saved(name, folder):
    build, kind, settings = MODELS[name]
    model, processor = build().eval(), getattr(transformers, kind)(**settings)
    with_lively_weights(model, lambda picture: infer(model, processor, picture))
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("name", MODELS)
def test_a_folder(name, tmp_path):
    model, processor = saved(name, tmp_path / "model")
    output = run_export(tmp_path / "model", path := tmp_path / "detector.onnx").stdout
    assert ("an input of 320 x 256" if MODELS[name][2] is SQUARE else "free sizes") in output
    assert "GridSample" not in op_types(path)
    assert ("DeformAttention" in plugin_nodes(path)) == (name != "DETR, padded")
    assert ortdeform.Detector(path).class_names == ("cat", "café", "cup")
    pictures = unseen_photographs()
    pictures.append(pictures[0].resize((1200, 150)))  # Its last level has one row.
    assert_same_detections(path, lambda picture: infer(model, processor, picture), pictures)


def test_the_trained_detr_from_its_name_to_a_served_answer(tmp_path):
    name, picture = "facebook/detr-resnet-50", unseen_photographs()[0]
    output = run_export(name, path := tmp_path / "detr.onnx").stdout
    assert "free sizes" in output
    with served(path) as (_, client):
        found = client.post("/detect", content=encode(picture)).json()["detections"]
    assert {"cup", "spoon"} <= {entry["name"] for entry in found}

    model = transformers.DetrForObjectDetection.from_pretrained(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    assert_same_detections(path, lambda picture: infer(model, processor, picture))

    exact, fast = (ortdeform.Detector(path, precision=name) for name in ("float32", "int16"))
    for photograph in unseen_photographs():
        move = np.abs(fast(photograph).boxes - exact(photograph).boxes).max()
        print(f"In int16, boxes move by {move:.2g} pixels")
        assert move < 0.1


def test_a_model_that_cannot_have_free_sizes_gets_a_fixed_one(tmp_path):
    model, processor = saved("Deformable DETR", tmp_path)
    model.model.input_proj[0].register_forward_hook(lambda _, __, x: x * (int(x.shape[2]) / 32))
    report = export_detector(model, path := tmp_path / "detector.onnx", config=processor)
    assert report.preprocessing.size == (256, 256)
    assert re.search("fixed size 256 x 256.*With free sizes, line .*<lambda>", report.notes[0])

    stretching = type(processor)(size={"height": 256, "width": 256})
    assert_same_detections(path, lambda picture: infer(model, stretching, picture))


def test_weights_that_do_not_fit_are_refused(tmp_path):
    saved("DETR, padded", tmp_path)
    weights = load_file(file := tmp_path / "model.safetensors")
    weights["class_labels_classifier.bias"] = torch.zeros(9)
    del weights["bbox_predictor.layers.0.bias"]
    save_file(weights, file, {"format": "pt"})
    error = run_export(tmp_path, tmp_path / "detector.onnx", status=1).stderr
    assert "class_labels_classifier.bias is [9] for [4]" in error
    assert "1 missing (bbox_predictor.layers.0.bias)" in error
    assert "overwrite an input" in run_export(tmp_path, file, status=1).stderr


def test_sizes_are_rounded_as_it_rounds_them():
    for height, width in np.random.default_rng(0).integers(20, 2000, (50_000, 2)).tolist():
        expected = get_size_with_aspect_ratio((height, width), 800, 1333)
        assert with_sides((height, width), 800, 1333, "transformers") == expected
