"""Make a pretrained DETR deformable, deploy it, train it a little, and deploy it again.

    python examples/detr.py PHOTO FOLDER

It needs the `cpu` and `torch` extras, `transformers` and `timm`, and downloads
facebook/detr-resnet-50.
"""

import copy
from pathlib import Path

import torch
import typer
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import box_convert, clip_boxes_to_image
from torchvision.transforms.functional import normalize, to_tensor
from transformers import DetrForObjectDetection

import ortdeform
from ortdeform.detection.images import read_image
from ortdeform_torch import deformify, export, offset_parameters

SIZE = (480, 640)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PREPROCESSING = ortdeform.Preprocessing(size=SIZE, keep_ratio=False, mean=MEAN, std=STD)
THRESHOLD = 0.9
LAST_STAGE = "*.layer4.*.conv2"


class Detections(nn.Module):
    """DETR, with the outputs that `ortdeform.Detector` knows."""

    def __init__(self, detr: nn.Module) -> None:
        super().__init__()
        self.detr = detr

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        result = self.detr(pixel_values=image)
        scores, labels = result.logits[0].softmax(-1)[:, :-1].max(-1)
        boxes = box_convert(result.pred_boxes[0], "cxcywh", "xyxy")
        return {"boxes": boxes * torch.tensor(2 * SIZE[::-1]), "labels": labels, "scores": scores}


def as_input(picture: Image.Image) -> Tensor:
    pixels = to_tensor(picture.resize(SIZE[::-1], Image.Resampling.BILINEAR))
    return torch.as_tensor(normalize(pixels, MEAN, STD))[None]


def expect_same(model: Detections, picture: Image.Image, found: ortdeform.Detections) -> None:
    with torch.no_grad():
        eager = model(as_input(picture))
    order = eager["scores"].argsort(descending=True)[: (eager["scores"] >= THRESHOLD).sum()]
    boxes = eager["boxes"][order] * torch.tensor(2 * picture.size) / torch.tensor(2 * SIZE[::-1])
    boxes = clip_boxes_to_image(boxes, picture.size[::-1])
    expected = boxes, eager["scores"][order], eager["labels"][order]
    torch.testing.assert_close(tuple(map(torch.from_numpy, found)), expected, rtol=1e-4, atol=1e-2)
    print(f"  The boxes are within {abs(found.boxes - boxes.numpy()).max(initial=0):.1e} pixels")


def deploy(
    model: Detections, names: list[str], picture: Image.Image, path: Path
) -> ortdeform.Detections:
    export(model, as_input(picture), path, preprocessing=PREPROCESSING, class_names=names)
    detector = ortdeform.Detector(path, threshold=THRESHOLD)
    found = detector(picture)
    print(f"{path} finds: {', '.join(detector.name_of(label) for label in found.labels)}")
    return found


def train_offsets(model: Detections, picture: Image.Image, steps: int) -> None:
    """A stand-in for your data: the mirrored photograph should get the same scores."""
    image = as_input(picture)
    with torch.no_grad():
        target = model(image)["scores"].sort().values
    model.requires_grad_(False)
    optimizer = torch.optim.Adam([p.requires_grad_() for p in offset_parameters(model)], lr=1e-4)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(image.flip(-1))["scores"].sort().values, target).backward()
        optimizer.step()
    assert all(parameter.any() for parameter in offset_parameters(model))


def main(photo: Path, folder: Path, steps: int = 3) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    picture = read_image(photo)
    detr = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    names = [name for _, name in sorted((detr.config.id2label or {}).items())]
    original = Detections(detr).eval()

    model = copy.deepcopy(original)
    deformify(model, LAST_STAGE, modulated=True)
    expect_same(original, picture, deploy(model, names, picture, folder / "fresh.onnx"))

    train_offsets(model, picture, steps)
    expect_same(model, picture, deploy(model, names, picture, folder / "trained.onnx"))


if __name__ == "__main__":
    typer.run(main)
