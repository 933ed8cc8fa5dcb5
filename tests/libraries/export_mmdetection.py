"""Export the benchmark's detectors of mmdetection, at full size and with random weights."""

from pathlib import Path

import typer
from mmdetection_models import CONFIGS, random_model
from mmengine import Config

import ortdeform_torch

DETECTORS = {
    "CenterNet with DCNv2": "centernet/centernet_r18-dcnv2_8xb16-crop512-140e_coco.py",
    "Faster R-CNN with DCN": "dcn/faster-rcnn_r50-dconv-c3-c5_fpn_1x_coco.py",
    "VFNet with DCNv2": "vfnet/vfnet_r50-mdconv-c3-c5_fpn_ms-2x_coco.py",
}


def main(folder: Path):
    folder.mkdir(parents=True, exist_ok=True)
    for name, config in DETECTORS.items():
        model = random_model(Config.fromfile(CONFIGS / config))
        ortdeform_torch.export_detector(model, folder / f"{name}.onnx")


if __name__ == "__main__":
    typer.run(main)
