"""mmdetection's whole detectors, one for each kind of head. `sweep_mmdetection.py` has them all."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mmcv.image import rescale_size
from mmdetection_models import build, infer, random_model, save, small_config
from mmengine.logging import MessageHub

from graphs import op_types, plugin_nodes
from networks import assert_exports, with_random_offsets
from ortdeform.detection.resizing import scaled
from ortdeform_torch import ExportError, export_detector
from whole_detectors import assert_same_detections, run_export, unseen_photographs

CENTERNET = "centernet/centernet_r18-dcnv2_8xb16-crop512-140e_coco.py"
RETINANET = "retinanet/retinanet_r18_fpn_1x_coco.py"
PIPELINE = "test_dataloader.dataset.pipeline"
HEADS = {
    "two stages, with deformable pooling": "dcnv2/faster-rcnn_r50_fpn_mdpool_1x_coco.py",
    "a cascade, with masks": "dcn/cascade-mask-rcnn_r50-dconv-c3-c5_fpn_1x_coco.py",
    "anchors, with DyHead": "dyhead/atss_r50-caffe_fpn_dyhead_1x_coco.py",
    "distances": "vfnet/vfnet_r50_fpn_1x_coco.py",
    "distributions": "gfl/gfl_r101-dconv-c3-c5_fpn_ms-2x_coco.py",
    "centres": "fcos/fcos_r50-dcn-caffe_fpn_gn-head-center-normbbox-centeronreg-giou_1x_coco.py",
    "aligned tasks": "tood/tood_r50_fpn_1x_coco.py",
    "points": "reppoints/reppoints-moment_r50_fpn-gn_head-gn_1x_coco.py",
    "queries": "deformable_detr/deformable-detr_r50_16xb2-50e_coco.py",
    "queries from proposals": "dino/dino-4scale_r50_8xb2-12e_coco.py",
}


@pytest.mark.parametrize("kind", HEADS)
def test_each_kind_of_head(kind, tmp_path):
    config = small_config(HEADS[kind])
    config.model.backbone.depth = 50
    if "masks" in kind:
        config.model.test_cfg.rcnn.update(max_per_img=20, mask_thr_binary=0.45)
    model, path = random_model(config), tmp_path / "detector.onnx"
    source, checkpoint = save(model, tmp_path)
    report = export_detector(source, path, checkpoint=checkpoint)
    assert (report.has_masks, report.class_names[0]) == ("masks" in kind, "person")
    assert report.preprocessing.resize == ("pillow" if "DyHead" in kind else "opencv")
    assert plugin_nodes(path)
    assert plugin_nodes(path).count("DeformAttention") == 12 * ("queries" in kind)
    assert "GridSample" not in op_types(path) or "queries" not in kind
    assert_same_detections(path, lambda picture: infer(model, picture))


@pytest.fixture(scope="module")
def centernet():
    config = small_config(CENTERNET)
    config.model.bbox_head.num_classes = 2
    return random_model(config)


def test_the_commands_on_a_checkpoint_as_mmengine_writes_it(centernet, tmp_path):
    hub = MessageHub.get_instance("training")
    hub.update_scalar("train/loss", 0.3)
    content = {
        "meta": {"epoch": 12, "seed": np.int64(1), "dataset_meta": {"classes": ("cat", "café")}},
        "state_dict": {f"module.{name}": x for name, x in centernet.state_dict().items()},
        "message_hub": hub.state_dict(),
        "optimizer": torch.optim.SGD(centernet.parameters(), 0.1).state_dict(),
    }
    save(centernet, tmp_path)
    torch.save(content, tmp_path / "epoch_12.pth")
    (picture := unseen_photographs()[0]).save(tmp_path / "photo.png")

    def run(line):
        command = [Path(sys.executable).with_name("ortdeform"), *line.split()]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)

    exported = run("export config.py detector.onnx --checkpoint epoch_12.pth --image photo.png")
    assert exported.stdout.startswith("Wrote detector.onnx: boxes, for 2 classes, with free sizes")
    assert "Checking picture 4 of 4" in exported.stderr
    found = json.loads(run("detect detector.onnx photo.png --threshold 0").stdout)["detections"]
    _, scores, labels, _ = infer(centernet, picture)
    assert [entry["name"] for entry in found] == [("cat", "café")[label] for label in labels]
    assert [entry["score"] for entry in found] == pytest.approx(scores, abs=1e-4)


def test_a_model_in_memory_is_left_as_it_was(centernet, tmp_path):
    before, path = centernet.cfg.pretty_text, tmp_path / "detector.onnx"
    report = export_detector(centernet, path)
    assert centernet.cfg.pretty_text == before
    assert report.class_names is None  # The config's 80 are not this model's.
    assert_same_detections(path, lambda picture: infer(centernet, picture))

    # Centring depends on each side's remainder.
    pictures = [unseen_photographs()[0].resize((256 + n, 224 + n)) for n in (-1, 0, 1, 30)]
    assert_same_detections(path, lambda picture: infer(centernet, picture), pictures)


@pytest.mark.parametrize(
    "steps",
    [
        [{"type": "Resize", "scale": (320, 256)}],
        [
            {"type": "Resize", "scale": (300, 300), "keep_ratio": True},
            {"type": "Pad", "pad_to_square": True, "pad_val": {"img": (114.0, 20.0, 200.0)}},
            {"type": "Pad", "size_divisor": 32},
        ],
    ],
    ids=["stretched", "padded"],
)
def test_other_pipelines(steps, tmp_path):
    config = small_config(RETINANET)
    config.test_dataloader.dataset.pipeline[1:2] = steps
    config.test_dataloader.dataset.pipeline[0].to_float32 = len(steps) == 1
    export_detector(model := random_model(config), path := tmp_path / "detector.onnx")
    assert_same_detections(path, lambda picture: infer(model, picture))


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        (RETINANET, {f"{PIPELINE}.2.type": "Corrupt"}, "transform Corrupt is not supported"),
        (RETINANET, {"model.test_cfg.nms.type": "soft_nms"}, "soft_nms in test_cfg"),
        ("solov2/solov2-light_r50-dcn_fpn_ms-3x_coco.py", {}, "SOLOv2, whose head"),
        (
            "guided_anchoring/ga-retinanet_r50_fpn_1x_coco.py",
            {},
            r"in \S+ \(MaskedConv2d\), mmcv's",
        ),
        ("ddq/ddq-detr-4scale_r50_8xb2-12e_coco.py", {}, "select_distinct_queries, which decides"),
    ],
)
def test_what_is_not_supported_is_named(name, changes, cause, tmp_path):
    (config := small_config(name)).merge_from_dict(changes)
    with pytest.raises(ExportError, match=cause):
        export_detector(build(config), tmp_path / "detector.onnx")
    assert not any(tmp_path.iterdir())


def test_a_checkpoint_of_another_config_is_refused(centernet, tmp_path):
    source, checkpoint = save(centernet, tmp_path)
    source.write_text(source.read_text().replace("use_dcn=True", "use_dcn=False"))
    error = run_export(source, tmp_path / "detector.onnx", "--checkpoint", checkpoint, status=1)
    assert (
        "6 that the model has no place for (neck.deconv_layers.0.conv.conv_offset" in error.stderr
    )


def test_plain_export_gives_the_raw_outputs_of_atss_with_dyhead(tmp_path):
    detector = with_random_offsets(build(small_config(HEADS["anchors, with DyHead"])), 0.02)
    path, axes = tmp_path / "dyhead.onnx", {"inputs": {2: "height", 3: "width"}}
    examples = [(torch.randn(1, 3, 160, 288),), (torch.randn(1, 3, 288, 192),)]
    options = {"dynamic_axes": axes, "check_args": examples[1:], "dynamo": False}
    report = assert_exports(detector, examples, path, **options)
    assert plugin_nodes(path) == ["DeformConv"] * 78
    assert list(report.references.values()) == ["its own kernel"]


def test_sizes_are_rounded_as_it_rounds_them():
    for height, width in np.random.default_rng(0).integers(2, 400, (20_000, 2)) * 10:
        expected, scale = rescale_size((height, width), (1333, 800), return_scale=True)
        assert scaled((height, width), scale, "half-up") == expected
