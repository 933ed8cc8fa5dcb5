"""Masks, from a model's maps to `Detector`, `detect` and the server."""

import json
import pickle

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from pycocotools import mask as coco
from torchvision.models.detection.roi_heads import paste_masks_in_image
from typer.testing import CliRunner

from ortdeform import Detector, Preprocessing
from ortdeform.cli import app
from ortdeform.detection import run_lengths
from ortdeform.detection.masks import Masks, Pasting
from pictures import MASKED_SIZE, encode, masked_model, passthrough
from servers import served

WIDTH, HEIGHT = 131, 77
PICTURE = Image.new("RGB", MASKED_SIZE, "gray")


def random_instances(count=60):
    corners = torch.rand(count, 2) * torch.tensor([WIDTH, HEIGHT])
    boxes = torch.cat([corners, corners + 90 * torch.rand(count, 2) ** 2], dim=1) - 10
    return torch.rand(count, 1, 7, 7), boxes


def assert_thresholded(masks, probabilities, threshold):
    is_clear = (probabilities - threshold).abs().numpy() > 1e-4
    assert np.array_equal(
        np.array(list(masks))[is_clear], (probabilities >= threshold).numpy()[is_clear]
    )


@pytest.mark.parametrize("threshold", [0.5, 0.7])
def test_a_map_covers_its_box_as_grid_sample_has_it(threshold):
    maps, boxes = random_instances()
    pixels = torch.stack(
        torch.meshgrid(torch.arange(WIDTH), torch.arange(HEIGHT), indexing="xy"), -1
    )
    starts, ends = boxes[:, None, None].chunk(2, dim=-1)
    grid = 2 * (pixels + 0.5 - starts) / (ends - starts) - 1
    masks = Masks(maps[:, 0].numpy(), boxes.numpy(), (WIDTH, HEIGHT), Pasting("box", threshold))
    assert_thresholded(masks, F.grid_sample(maps, grid, align_corners=False)[:, 0], threshold)


def test_torchvisions_pasting():
    maps, boxes = random_instances()
    boxes = boxes.clamp(min=0).minimum(torch.tensor(2 * [WIDTH, HEIGHT]))
    masks = Masks(maps[:, 0].numpy(), boxes.numpy(), (WIDTH, HEIGHT), Pasting("torchvision"))
    assert_thresholded(masks, paste_masks_in_image(maps, boxes, (HEIGHT, WIDTH))[:, 0], 0.5)


@pytest.mark.parametrize(
    "box", [[np.nan] * 4, [-1e30, 0, 1e30, 9], [500, 500, 600, 600], [9, 9, 9, 9], [30, 30, 5, 5]]
)
@pytest.mark.parametrize("placement", ["box", "torchvision"])
def test_an_odd_box_still_has_a_mask(box, placement):
    masks = Masks(np.ones((1, 4, 4)), np.float32([box]), (WIDTH, HEIGHT), Pasting(placement))
    assert masks[0].shape == (HEIGHT, WIDTH)
    assert np.array_equal(coco.decode(masks.encode(0)), masks[0])


def test_run_lengths_are_pycocotools():
    random = np.random.default_rng(0)
    for _ in range(300):
        height, width = random.choice([1, 2, 9, 40, 1500], 2)
        top, bottom = sorted(random.choice([0, height, random.integers(height)], 2))
        left, right = sorted(random.choice([0, width, random.integers(width)], 2))
        whole = np.zeros((height, width), np.uint8, order="F")
        patch = whole[top:bottom, left:right]
        patch[:] = random.random(patch.shape) < random.choice([0, 1e-4, 0.5, 0.999, 1])
        if patch.size < 1e5 or patch.mean() < 0.1 or patch.all():
            lengths = run_lengths.of_patch(left, top, patch.astype(bool), (width, height))
            assert run_lengths.compress(lengths) == coco.encode(whole)["counts"].decode()


def test_detections_have_masks_in_their_order_and_still_unpack_into_three():
    boxes, scores, _ = found = Detector(masked_model(), threshold=0.3)(PICTURE)
    assert scores.tolist() == [0.75, 0.5]
    left_half, whole = np.zeros((2, *MASKED_SIZE[::-1]), bool)
    left_half[20:40, 60:80] = whole[10:50, 10:40] = True
    for masks in (found.masks, pickle.loads(pickle.dumps(found)).masks):
        assert len(masks) == len(boxes)
        assert (masks[0] & ~left_half).sum() == (masks[-1] & ~whole).sum() == 0
        assert masks[0][25:35, 62:78].all()
    assert np.array_equal(found.masks[scores < 0.6][0], found.masks[1:][0])
    assert len(Detector(masked_model(), threshold=1)(PICTURE).masks) == 0


def test_a_mask_of_the_inputs_size_is_scaled_and_cut_to_the_picture():
    def decode(outputs, size):
        return [[0, 0, 1, 1]], [0.9], [0], outputs["seen"][:, :1]

    (picture := Image.new("RGB", (200, 100))).paste("red", (40, 20, 120, 60))
    steps = Preprocessing(size=(100, 100))
    (mask,) = Detector(passthrough(), preprocessing=steps, decode=decode)(picture).masks
    assert (mask ^ (np.asarray(picture)[..., 0] > 0)).sum() <= 4  # The corners.


def test_detect_writes_segmentations_and_paints_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(masked_model(), "model.onnx")
    PICTURE.save("1.png")
    line = "detect model.onnx 1.png --format coco --pictures annotated"
    results = json.loads(CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout)
    masks = Detector("model.onnx", threshold=0)("1.png").masks
    assert np.array_equal([coco.decode(entry["segmentation"]) for entry in results], list(masks))
    red, _, blue = Image.open("annotated/1.png.boxes.jpg").getpixel((70, 32))
    assert blue - red > 60
    assert np.ptp(Image.open("annotated/1.png.boxes.jpg").getpixel((90, 32))) < 20


def test_the_server_answers_with_masks(tmp_path):
    onnx.save(masked_model(), path := tmp_path / "model.onnx")
    with served(path) as (_, client):
        found = client.post("/detect", content=encode(PICTURE)).json()["detections"]
    assert np.array_equal(
        [coco.decode(x["mask"]) for x in found], list(Detector(path)(PICTURE).masks)
    )
