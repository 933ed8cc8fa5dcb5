"""`Detector`: preprocessing, metadata and outputs."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnx
import pytest
import torch
from onnx import parser
from PIL import Image
from torchvision.transforms import v2
from torchvision.transforms.functional import to_tensor

import ortdeform
from networks import Function
from ortdeform import Detector, Preprocessing
from ortdeform.detection.own_resizing import OwnResizing
from ortdeform.detection.resizing import resizer
from ortdeform.storage.models import load_model
from ortdeform_torch import export
from ortdeform_torch.demo.detector import trained_detector
from pictures import SCENES, find_lit_box, lit_box, mmdeploy_model, passthrough

IMAGENET = Preprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def test_the_demo_gives_eagers_detections_from_any_thread(demo_model):
    detector = Detector(demo_model, threshold=0.3, threads=2)
    pictures = [Image.open(path).resize((500, 300 + 50 * n)) for n, path in enumerate(SCENES)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(detector, 4 * pictures))
    with torch.no_grad():
        expected = [trained_detector()([to_tensor(picture)])[0] for picture in pictures]
    for found, eager in zip(results, 4 * expected, strict=True):
        sure = eager["scores"] >= 0.3
        assert sure.any()
        for name, actual in found._asdict().items():
            np.testing.assert_allclose(actual, eager[name][sure], atol=1e-2)
    assert detector.name_of(1) == "0"


@pytest.mark.parametrize(
    ("shape", "steps", "size"),
    [
        ("1,3,h,w", {}, (120, 200)),
        ("n,3,h,w", {"shorter_side": 240, "longer_side": 1000, "pad_multiple": 32}, (256, 416)),
        ("1,3,h,w", {"shorter_side": 240, "longer_side": 300}, (180, 300)),
        ("1,3,h,w", {"size": (300, 100), "keep_ratio": False}, (300, 100)),
        ("1,3,400,400", {}, (400, 400)),
        ("1,3,60,w", {}, (60, 100)),
    ],
)
def test_boxes_come_back_in_the_pictures_pixels(shape, steps, size):
    def decode(outputs, given):
        assert given == size
        return find_lit_box(outputs, given)

    detector = Detector(passthrough(shape), preprocessing=Preprocessing(**steps), decode=decode)
    np.testing.assert_allclose(detector(lit_box((40, 20, 160, 100))).boxes, [[40, 20, 160, 100]])


@pytest.mark.parametrize(
    ("shape", "element", "steps", "expected"),
    [
        ("3,h,w", "float", {}, [[[1]], [[0.2]], [[0]]]),
        ("1,h,w,3", "uint8", {}, [[[[255, 51, 0]]]]),
        (
            "3,1,2",
            "float16",
            {
                "channel_order": "BGR",
                "max_value": 255,
                "mean": (10, 1, 55),
                "std": (5, 25, 50),
                "pad_value": 7,
            },
            [[[-2, 7]], [[2, 7]], [[4, 7]]],
        ),
    ],
)
def test_what_the_model_gets(shape, element, steps, expected):
    seen = {}

    def decode(outputs, _):
        seen.update(outputs)
        return [], [], []

    model = passthrough(shape, element)
    detector = Detector(model, preprocessing=Preprocessing(**steps), decode=decode)
    assert detector(np.uint8([[[255, 51, 0]]])).boxes.shape == (0, 4)
    np.testing.assert_allclose(seen["seen"], expected, rtol=1e-6)


def test_preprocessing_and_names_travel_in_the_file(tmp_path):
    def corner(image):
        red = image[:, 0, 0, 0]
        return {
            "boxes": torch.stack([red, red, 4 * red, 4 * red], 1),
            "scores": red / 4,
            "labels": red.long(),
        }

    steps = Preprocessing(size=(16, 16), mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25))
    options = {"preprocessing": steps, "class_names": ["a", "b", "<ç>"], "dynamo": False}
    export(Function(corner), torch.ones(1, 3, 16, 16), tmp_path / "m.onnx", **options)
    described = Detector(ortdeform.optimize(tmp_path / "m.onnx")).describe(
        lit_box((0, 0, 9, 9), (32, 20))
    )
    found = {"box": [4, 4, 16, 16], "score": 0.5, "label": 2, "name": "<ç>"}
    assert described == {"width": 32, "height": 20, "detections": [found]}


def test_nothing_is_normalised_twice(demo_model, tmp_path):
    with pytest.raises(ValueError, match="normalises its own input"):
        Detector(demo_model, preprocessing=IMAGENET)
    example, path = ([to_tensor(Image.open(SCENES[0]))],), tmp_path / "m.onnx"
    with pytest.raises(ValueError, match="normalises its own input"):
        export(trained_detector(), example, path, preprocessing=IMAGENET, dynamo=False)
    assert not list(tmp_path.iterdir())


def test_torchvisions_outputs_without_their_names(demo_model):
    model = onnx.load(demo_model)
    numbers = {output.name: str(9000 + n) for n, output in enumerate(model.graph.output)}
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [numbers.get(name, name) for name in names]
    for output in model.graph.output:
        output.name = numbers[output.name]
    assert Detector(model).describe(SCENES[0]) == Detector(demo_model).describe(SCENES[0])


def test_mmdeploys_outputs():
    model = mmdeploy_model()
    with pytest.raises(ValueError, match="Give its preprocessing"):
        Detector(model)
    detector = Detector(model, threshold=0, preprocessing=Preprocessing(shorter_side=240))
    boxes, scores, labels = (array.tolist() for array in detector(lit_box((0, 0, 1, 1))))
    assert (boxes, scores, labels) == ([[0, 5, 200, 10], [1, 2, 3, 4]], [0.75, 0.25], [7, 0])


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (passthrough(), {}, r"`decode`.*inputs are 'image' tensor\(float\) \[1, 3, 'h'.*'seen'"),
        (passthrough("2,3,h,w"), {"decode": find_lit_box}, "one image.*inputs are 'image'"),
        (passthrough(), {"threshold": 50}, "threshold is 50"),
        (passthrough(), {"provider": "nothing"}, "nothing is not in this ONNX Runtime"),
        (passthrough(), {"device": 1}, "the provider is the CPU"),
    ],
)
def test_what_cannot_work_is_refused(model, options, cause):
    with pytest.raises(ValueError, match=cause):
        Detector(model, **options)


@pytest.mark.parametrize(
    ("text", "cause"), [(json.dumps({"version": 3}), "version 3.*Upgrade"), ("[", "cannot be read")]
)
def test_unknown_metadata_is_refused(text, cause):
    model = passthrough()
    onnx.helper.set_model_props(model, {"ortdeform.detector": text})
    with pytest.raises(ValueError, match=cause):
        Detector(model, decode=find_lit_box)


@pytest.mark.parametrize(
    "fields",
    [{"mean": [123, 116, 103]}, {"std": [1, 0, 1]}, {"size": 640}, {"shorter_side": 0}, {"men": 1}],
)
def test_preprocessing_that_makes_no_sense_is_refused(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        Preprocessing.from_json(fields)


def test_a_sliver_is_not_enlarged_past_the_limit():
    steps = Preprocessing(shorter_side=800)
    with pytest.raises(ortdeform.ImageError, match="The resized image is 8000000 x 800"):
        Detector(passthrough(), preprocessing=steps, decode=find_lit_box)(
            Image.new("L", (10000, 1))
        )


def test_too_few_class_names_are_an_error(demo_model):
    with pytest.raises(ValueError, match="there are 1 class names"):
        Detector(demo_model, class_names=["digit"]).describe(SCENES[0])


@pytest.mark.parametrize("size", [(2800, 1900), (2776, 2954), (1541, 3709)])
def test_a_model_that_resizes_gets_few_pixels_of_a_large_picture_and_finds_the_same(
    demo_model, size
):
    noise = np.random.default_rng(0).integers(0, 8, (*size[::-1], 3), np.uint8)
    picture = np.asarray(Image.open(SCENES[0]).resize(size)) | noise
    detector, fed = Detector(demo_model, threshold=0.3), []
    run = detector.session.run
    boxes, labels, scores = run(None, {"image": picture.transpose(2, 0, 1) / np.float32(255)})
    detector.session.run = lambda names, feed, *rest: (
        fed.append(feed["image"]) or run(names, feed, *rest)
    )
    found = detector(picture)
    assert 6 * fed[0].size < picture.size
    assert found.labels.tolist() == labels[scores >= 0.3].tolist() != []
    np.testing.assert_allclose(found.boxes, boxes[scores >= 0.3], atol=0.01)
    np.testing.assert_allclose(found.scores, scores[scores >= 0.3], atol=1e-4)


@pytest.mark.parametrize(
    "reading",
    [
        'small = Resize <mode = "nearest"> (image, "", "", size)',
        'small = Resize <mode = "linear", antialias = 1> (image, "", "", size)',
        'root = Sqrt (image) small = Resize <mode = "linear"> (root, "", "", size)',
        """part = Resize <mode = "linear"> (image, "", "", size)
        top = ReduceMax (image) small = Mul (part, top)""",
    ],
)
def test_any_other_model_gets_the_whole_picture(reading):
    model = parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 19]>
        g (float[1,3,h,w] image) => (float[1,3,8,8] small)
        <int64[4] size = {{1,3,8,8}}> {{ {reading} }}""")
    assert OwnResizing.find(load_model(model)) is None


@pytest.mark.parametrize(("resize", "dtype"), [("opencv", np.uint8), ("opencv-float", np.float32)])
@pytest.mark.parametrize("size", [(640, 427), (1001, 2002), (90, 70), (800, 534)])
def test_opencvs_pixels(resize, dtype, size):
    pixels = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    steps = Preprocessing(size=(267, 400), keep_ratio=False, resize=resize, max_value=255)
    seen = {}

    def decode(outputs, _):
        seen.update(outputs)
        return [], [], []

    Detector(passthrough(), preprocessing=steps, decode=decode)(pixels)
    expected = cv2.resize(pixels.astype(dtype), (400, 267)).transpose(2, 0, 1)
    np.testing.assert_allclose(seen["seen"][0], expected, rtol=0, atol=1e-3)


@pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="It needs AVX2")
def test_torchvisions_pixels():
    random = np.random.default_rng(0)
    for sizes in random.choice([1, 2, 7, 100, 101, 333, 640, 1500], (40, 4)).tolist():
        pixels = random.integers(256, size=(*sizes[:2], 3), dtype=np.uint8)
        bands = resizer("torchvision")(Image.fromarray(pixels), tuple(sizes[2:]), "RGB")
        expected = v2.functional.resize(torch.from_numpy(pixels).permute(2, 0, 1), sizes[2:])
        np.testing.assert_array_equal(list(bands), expected)


def test_a_missing_opencv_is_named_when_the_file_is_opened(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(ModuleNotFoundError, match=r"ortdeform\[opencv\]"):
        Detector(mmdeploy_model(), preprocessing=Preprocessing(resize="opencv"))
