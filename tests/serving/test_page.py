"""The server's page, in a browser."""

import base64
import io
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from ortdeform import Detector
from ortdeform.detection.images import FORMATS
from pictures import MASKED_SIZE, SCENES, encode, masked_model, stored_turned
from servers import served

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")

MARKUP = "<img src=x onerror=document.title=1>"
NAMES = [f"{MARKUP}{label}" for label in range(11)]
UPRIGHT = Image.open(SCENES[0])


@pytest.fixture(scope="module")
def url(demo_model, tmp_path_factory):
    (labels := tmp_path_factory.mktemp("page") / "labels.txt").write_text("\n".join(NAMES))
    with served(demo_model, "--labels", labels) as (_, client):
        yield str(client.base_url)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, url):
    with browser.new_context() as context:
        (page := context.new_page()).goto(url)
        yield page


@pytest.fixture(scope="module")
def detector(demo_model):
    return Detector(demo_model, class_names=NAMES)


def pick(page, content, name="picture"):
    page.set_input_files("#file", {"name": name, "mimeType": "", "buffer": content})


def assert_shown_upright_under_its_boxes(page, content, detector):
    found = detector.describe(content)["detections"]
    expect(page.get_by_role("status")).to_contain_text(f": {len(found)} found")
    picture = page.locator("#picture").bounding_box()
    zoom = picture["width"] / UPRIGHT.width
    places = page.locator(".box").evaluate_all("all => all.map(e => e.getBoundingClientRect())")
    corners = [[(place[axis] - picture[axis]) / zoom for axis in "xy"] for place in places]
    np.testing.assert_allclose(corners, [entry["box"][:2] for entry in found], atol=0.5)

    page.locator("#boxes").evaluate("boxes => boxes.hidden = true")
    shown = Image.open(io.BytesIO(page.locator("#picture").screenshot()))
    page.locator("#boxes").evaluate("boxes => boxes.hidden = false")
    assert np.abs(np.asarray(shown.convert("RGB").resize(UPRIGHT.size), int) - UPRIGHT).mean() < 6


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_and_rotation(page, detector, format):
    for orientation in [1] if format in ("BMP", "GIF") else range(1, 9):
        pick(page, content := stored_turned(UPRIGHT, format, orientation), f"{orientation}")
        expect(page.get_by_role("status")).to_contain_text(f"{orientation}: ")
        assert_shown_upright_under_its_boxes(page, content, detector)


def test_an_animation_stays_at_its_first_frame(page, detector):
    later = [Image.new("RGB", UPRIGHT.size, "red")]
    content = encode(UPRIGHT, "GIF", save_all=True, append_images=later, duration=[20, 60000])
    pick(page, content)
    page.wait_for_timeout(500)
    assert_shown_upright_under_its_boxes(page, content, detector)


def test_a_dropped_file_and_names_that_look_like_markup(page, url, detector):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    drop = """([bytes, name]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }"""
    page.evaluate(drop, [list(SCENES[0].read_bytes()), MARKUP])
    found = detector.describe(SCENES[0])["detections"]
    expect(page.get_by_role("status")).to_have_text(f"{MARKUP}: {len(found)} found")
    captions = [f"{entry['name']}: {entry['score']:.0%}" for entry in found]
    expect(page.get_by_role("listitem")).to_have_text(captions)
    expect(page.locator(".box")).to_have_text(captions)
    assert (page.title(), page.locator("img").count()) == ("ortdeform", 1)
    assert all(address.startswith((url, "data:")) for address in requested)


def test_the_list_is_beside_the_picture_and_labels_stay_on_a_phones_screen(page):
    pick(page, SCENES[0].read_bytes())
    expect(page.get_by_role("status")).to_contain_text("found")
    picture, listing = (page.locator(name).bounding_box() for name in ("#picture", "#list"))
    assert listing["x"] >= picture["x"] + picture["width"]

    page.set_viewport_size({"width": 360, "height": 640})
    page.wait_for_function("() => document.documentElement.scrollWidth <= 360")
    top = page.locator("#picture").bounding_box()["y"]
    for label in page.locator(".box span").all():
        place = label.bounding_box()
        assert 0 <= place["x"] <= 360 - place["width"]
        assert place["y"] >= top - 1


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda route: route.abort(), "cannot be reached"),
        (lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), "not running"),
        (lambda route: route.fulfill(status=413, body="<h1>Too Large</h1>"), "too large"),
        (lambda route: route.fulfill(status=200, body="<h1>Sign in</h1>"), "did not come from"),
    ],
)
def test_plain_words_for_a_failure_and_then_the_same_file_again(page, answer, words):
    page.route("**/detect*", answer)
    page.set_input_files("#file", SCENES[0])
    expect(page.get_by_role("status")).to_contain_text(words)
    assert page.locator("#file").input_value() == ""  # Or the browser would send no event.
    page.unroute("**/detect*")
    page.set_input_files("#file", SCENES[0])
    expect(page.get_by_role("status")).to_contain_text("found")


def test_the_servers_own_refusal(page):
    pick(page, b"text", "notes.png")
    expect(page.get_by_role("status")).to_contain_text("notes.png: This is not an image")


@pytest.mark.parametrize("size", [MASKED_SIZE, (3200, 60)])
def test_masks_are_painted(browser, tmp_path, size):
    onnx.save(masked_model(), path := tmp_path / "model.onnx")
    content = encode(Image.new("RGB", size))
    with served(path) as (_, client), browser.new_context() as context:
        (page := context.new_page()).goto(str(client.base_url))
        pick(page, content)
        expect(page.get_by_role("status")).to_contain_text("2 found")
        url = page.locator("#masks").evaluate("canvas => canvas.toDataURL()")
    painted = np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))[..., 3]
    step = size[0] // painted.shape[1]
    expected = np.any(list(Detector(path)(content).masks), axis=0)[:, ::step]
    np.testing.assert_allclose(
        painted / 255, expected.reshape(-1, step, painted.shape[1]).mean(1), atol=0.01
    )
