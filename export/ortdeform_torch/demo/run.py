"""`ortdeform demo`: the whole job, from a trained PyTorch detector to a picture of its boxes."""

from pathlib import Path

import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

import ortdeform
from ortdeform.bench.timing import best_times, timing_options
from ortdeform.detection.drawing import draw_boxes
from ortdeform.storage.drafts import draft_of

from ..exporting import export
from .detector import ASSETS, CLASS_NAMES, trained_detector

_MIN_SCORE = 0.5
_ZOOM = 2


def run_demo(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    model_path, picture_path = out / "detector.onnx", out / "detections.png"
    detector = trained_detector()
    scenes = [Image.open(path) for path in sorted(ASSETS.glob("scene-*.jpg"))]
    images = [to_tensor(scene) for scene in scenes]

    print("Exporting a Deformable Faster R-CNN, and checking the file against PyTorch...")
    report = export(
        detector,
        ([images[0]],),
        model_path,
        input_names=["image"],
        class_names=CLASS_NAMES,
        dynamic_shapes=([{1: "height", 2: "width"}],),
        check_args=[([image],) for image in images[1:]],
    )
    session = ortdeform.session(model_path, timing_options(torch.get_num_threads()))
    print(f"Wrote {model_path}, and loaded {ortdeform.library_path()}")

    pictures = []
    for number, (scene, image) in enumerate(zip(scenes, images, strict=True), start=1):
        boxes, labels, scores = session.run(["boxes", "labels", "scores"], {"image": image.numpy()})
        sure = scores >= _MIN_SCORE
        names = [CLASS_NAMES[label] for label in labels[sure]]
        captions = [f"{name}: {score:.0%}" for name, score in zip(names, scores[sure], strict=True)]
        enlarged = scene.resize((_ZOOM * scene.width, _ZOOM * scene.height))
        pictures.append(draw_boxes(enlarged, _ZOOM * boxes[sure], captions))
        print(f"Scene {number}: found the digits {' '.join(names)}")
    with draft_of(picture_path) as draft:
        _side_by_side(pictures).save(draft, "PNG")
    print(f"Saved {picture_path}")

    feed = {"image": images[0].numpy()}
    with torch.inference_mode():
        times = best_times(
            {"eager": lambda: detector(images[:1]), "plugin": lambda: session.run(None, feed)}
        )
    print(
        f"Largest difference from PyTorch eager: {report.differences['boxes']:.1e} pixels in the "
        f"boxes, {report.differences['scores']:.1e} in the scores\n"
        f"Time for one image: {1000 * times['eager']:.1f} ms in PyTorch eager, "
        f"{1000 * times['plugin']:.1f} ms in ONNX Runtime with ortdeform"
    )


def _side_by_side(pictures: list[Image.Image]) -> Image.Image:
    width, height = pictures[0].size
    sheet = Image.new("RGB", (len(pictures) * width, height))
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (index * width, 0))
    return sheet
