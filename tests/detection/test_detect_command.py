"""`ortdeform detect`."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from typer.testing import CliRunner

from ortdeform import Detector
from ortdeform.cli import app
from pictures import SCENES

NAMES = [str(Path("photos", name)) for name in ("007.jpg", "b é/x.JPG", "c/x.JPG")]


@pytest.fixture
def detect(demo_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for scene, name in zip(SCENES, NAMES, strict=True):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(scene, name)
    for other in ("notes.txt", "._007.jpg"):
        Path("photos", other).write_text("not a picture")
    command = ["detect", str(demo_model)]
    return lambda *arguments: CliRunner().invoke(
        app, [*command, *arguments], catch_exceptions=False
    )


def test_a_folder_gives_json_lines_and_pictures(detect, demo_model):
    detector = Detector(demo_model, threshold=0.7)
    for _ in range(2):  # The second run must not take the first one's pictures for input.
        result = detect("photos", NAMES[0], "--pictures", "photos", "--threshold", "0.7")
        assert result.exit_code == 0
        lines = [json.loads(line) for line in result.stdout.splitlines()]
        assert lines == [{"file": name, **detector.describe(name)} for name in NAMES]
    for scene, name in zip(SCENES, NAMES, strict=True):
        assert Path(name).read_bytes() == scene.read_bytes()
        assert Image.open(f"{name}.boxes.jpg").size == Image.open(name).size


def test_bad_files_are_reported_and_the_rest_go_on(detect):
    Path(NAMES[1]).write_bytes(SCENES[0].read_bytes()[:2000])
    result = detect("missing.png", "photos", "--out", "found.jsonl")
    assert result.exit_code == 1
    missing, damaged, summary = result.stderr.splitlines()
    assert "'missing.png'" in missing
    assert f"{NAMES[1]!r}: The image is damaged" in damaged
    assert summary == "Read 2 of 4 images, and passed over 2: 1 hidden, 1 of other types"
    assert len(Path("found.jsonl").read_text().splitlines()) == 2


def test_pycocotools_scores_the_results(detect, demo_model):
    truth = {"info": {}, "images": [], "annotations": []}
    truth["categories"] = [{"id": 50 + digit, "name": str(digit)} for digit in range(10)]
    for image_id, name in enumerate(NAMES):
        file_name = Path(name).relative_to("photos").as_posix()
        truth["images"].append({"id": image_id, "file_name": file_name})
        for found in Detector(demo_model).describe(name)["detections"]:
            x1, y1, x2, y2 = found["box"]
            ids = {"id": len(truth["annotations"]) + 1, "image_id": image_id}
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": 1, "iscrowd": 0}
            truth["annotations"].append({**ids, **shape, "category_id": 50 + int(found["name"])})
    Path("truth.json").write_text(json.dumps(truth), encoding="utf-8-sig")
    options = ["--format", "coco", "--annotations", "truth.json", "--out", "results.json"]
    assert detect("photos", *options).exit_code == 0

    (coco := COCO()).dataset = truth
    coco.createIndex()
    evaluation = COCOeval(coco, coco.loadRes("results.json"), "bbox")
    for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        step()
    assert evaluation.stats[0] == pytest.approx(1)


def test_a_numeric_name_is_a_coco_id(detect):
    assert {r["image_id"] for r in json.loads(detect(NAMES[0], "--format", "coco").stdout)} == {7}
    shutil.copy(NAMES[0], "7.jpg")
    assert "would have the image_id 7" in detect(NAMES[0], "7.jpg", "--format", "coco").stderr


def test_labels_and_preprocessing_from_files(detect):
    Path("labels.txt").write_bytes("\r\n".join("abcdefghijk").encode("utf-8-sig"))
    Path("steps.json").write_text('{"longer_side": 768}', encoding="utf-16")
    result = detect(NAMES[0], "--labels", "labels.txt", "--preprocessing", "steps.json")
    found = json.loads(result.stdout)["detections"]
    assert found
    assert all(entry["name"] == "abcdefghijk"[entry["label"]] for entry in found)


def test_an_input_is_never_overwritten(detect):
    result = detect("photos", "--out", NAMES[0])
    assert (result.exit_code, "would overwrite an input" in result.stderr) == (1, True)
    assert Path(NAMES[0]).read_bytes() == SCENES[0].read_bytes()


@pytest.mark.posix
def test_linked_folders_are_followed_once_and_the_rest_is_counted(detect):
    Path("disk").mkdir()
    shutil.copy(SCENES[0], "disk/a.jpg")
    for link, target in {"val": "../disk", "a": "c", "up": "..", "gone": "../nowhere"}.items():
        Path("photos", link).symlink_to(target)
    result = detect("photos", "--pictures", "annotated")
    files = [json.loads(line)["file"] for line in result.stdout.splitlines()]
    assert (result.exit_code, files) == (0, [*NAMES, "photos/val/a.jpg"])
    assert "passed over 5: 2 linking back, 1 hidden, 1 linking nowhere" in result.stderr
    assert Path("annotated/val/a.jpg.boxes.jpg").exists()


def test_preprocessing_as_people_write_it(detect):
    results = []
    for side, order in (("256", "BGR"), ("256.0", "bgr")):
        Path("steps.json").write_text(f'{{"size": [{side}, 384], "channel_order": "{order}"}}')
        results.append(json.loads(detect(NAMES[0], "--preprocessing", "steps.json").stdout))
    assert results[0] == results[1]
    Path("steps.json").write_text('{"shorter_side": 256.5}')
    assert "a whole number" in detect(NAMES[0], "--preprocessing", "steps.json").stderr


def test_twelve_bits_need_their_option(detect):
    grey = Image.open(SCENES[0]).convert("L")
    grey.save("8.png")
    Image.fromarray(np.asarray(grey, np.uint16) << 4).save("12.png")
    assert "--bit-depth" in detect("12.png").stderr
    lines = detect("8.png", "12.png", "--bit-depth", "12").stdout.splitlines()
    assert json.loads(lines[0])["detections"] == json.loads(lines[1])["detections"] != []


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("mine:decode", '"box": [1.0, 2.0, 3.0, 4.0]'),
        ("mine:fail", "--decode mine:fail raised KeyError: 'logits'"),
        ("mine:typo", "has no attribute 'typo'"),
        ("mine", "expected MODULE:FUNCTION"),
        ("typo:decode", "No module named 'typo'"),
    ],
)
def test_a_decoder_from_the_working_folder(detect, monkeypatch, name, outcome):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mine.py").write_text(
        "decode = lambda outputs, size: ([[1, 2, 3, 4]], [0.9], [1])\n"
        "fail = lambda outputs, size: outputs['logits']"
    )
    result = detect(NAMES[0], "--decode", name)
    assert outcome in result.output
    assert result.exit_code == (name != "mine:decode")
