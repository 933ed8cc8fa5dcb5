"""`ortdeform serve`, as a process of its own."""

import asyncio
import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse

import httpx
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from ortdeform import Detector
from ortdeform.serving.app import create_app
from ortdeform.serving.limits import Limits
from pictures import SCENES, encode
from servers import served, start_upload, wait_until

SCENE = SCENES[0].read_bytes()
MARKUP = "<img src=x onerror=document.title=1>"
NAMES = [f"{MARKUP}{label}" for label in range(11)]


@pytest.fixture(scope="module")
def client(demo_model, tmp_path_factory):
    (labels := tmp_path_factory.mktemp("serve") / "labels.txt").write_text("\n".join(NAMES))
    limits = ["--max-bytes", "500000", "--max-pixels", "4000000", "--workers", "1", "--queue", "1"]
    with served(demo_model, "--labels", labels, *limits) as (_, client):
        yield client


@pytest.fixture(scope="module")
def expected(demo_model):
    return Detector(demo_model, class_names=NAMES).describe(SCENE)


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return sum(s.value for s in samples if (s.name, s.labels) == (name, labels))


def wait_for_requests(client, count):
    wait_until(lambda: metric(client, "ortdeform_requests_in_flight") == count)


@pytest.mark.parametrize(
    "request_",
    [
        {"content": SCENE},
        {"content": SCENE, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"content": iter([SCENE[:100], SCENE[100:]])},
        {"files": {"any name": ("../../x.jpg", SCENE)}, "data": {"note": "ignored"}},
    ],
    ids=["raw", "as curl sends it", "chunked", "form"],
)
def test_the_answer_is_the_detectors(client, expected, request_):
    before = metric(client, "ortdeform_requests_total", status="200")
    assert client.post("/detect", **request_).json() == expected
    assert expected["detections"]
    assert metric(client, "ortdeform_requests_total", status="200") == before + 1


@pytest.mark.parametrize(
    ("request_", "status", "cause"),
    [
        ({}, 400, "empty"),
        ({"files": {"file": ("a.jpg", b"")}}, 400, "empty"),
        ({"files": {"file": (None, str(SCENES[0]))}}, 400, "no file"),
        ({"files": {"a": SCENE, "b": SCENE}}, 400, "Too many files"),
        ({"content": SCENE, "headers": {"Content-Type": "multipart/form-data"}}, 400, "boundary"),
        (
            {"content": SCENE, "headers": {"Content-Type": "multipart/form-data; boundary=x"}},
            400,
            "form",
        ),
        ({"content": str(SCENES[0])}, 415, "not an image"),
        ({"content": SCENE[:3000]}, 422, "cut short"),
        ({"content": encode(Image.new("L", (5000, 1)))}, 422, "failed on an image of 5000 x 1"),
        ({"content": encode(Image.new("1", (3000, 3000)))[:100]}, 413, "4,000,000 pixels"),
        ({"content": iter(60 * [bytes(10000)])}, 413, "500,000 bytes"),
    ],
)
def test_refusals_name_their_cause(client, request_, status, cause):
    response = client.post("/detect", **request_)
    assert (response.status_code, cause in response.json()["detail"]) == (status, True), (
        response.text
    )
    assert client.post("/detect", content=SCENE).is_success


def test_a_declared_length_is_refused_before_the_body_comes(client):
    with start_upload(client, b"", length=10**12) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_full_queue_sheds_and_recovers(client):
    with start_upload(client, SCENE), start_upload(client, SCENE):
        wait_for_requests(client, 2)
        response = client.post("/detect", content=SCENE)
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert client.get("/health").json() == {"status": "ok"}
    wait_for_requests(client, 0)
    assert client.post("/detect", content=SCENE).is_success


def test_under_overload_each_request_gets_the_answer_or_503(client, expected):
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: client.post("/detect", content=SCENE), range(200)))
    assert {response.status_code for response in responses} == {200, 503}
    assert all(response.json() == expected for response in responses if response.is_success)


def test_a_stalled_upload_loses_its_place(demo_model):
    async def stalled():
        yield SCENE[:10]
        await asyncio.Event().wait()

    async def send():
        app = create_app(Detector(demo_model), Limits(upload_seconds=0.1))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return await client.post("http://app/detect", content=stalled())

    assert asyncio.run(send()).status_code == 408


def test_openapi_describes_it(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert paths.keys() == {"/detect", "/health", "/metrics"}
    assert {"200", "413", "503"} < paths["/detect"]["post"]["responses"].keys()
    assert "multipart/form-data" in paths["/detect"]["post"]["requestBody"]["content"]


def test_on_sigterm_a_request_in_flight_finishes(demo_model):
    def has_stopped_listening():
        try:
            return not client.get("/health")
        except httpx.TransportError:
            return True

    with served(demo_model) as (process, client), start_upload(client, SCENE) as connection:
        assert client.post("/detect", content=b"II*\0\x08\0\0\0\x09\0").status_code == 415
        wait_for_requests(client, 1)
        process.terminate()
        wait_until(has_stopped_listening)
        connection.sendall(SCENE[-1:])
        (response := HTTPResponse(connection)).begin()
        assert json.load(response) == Detector(demo_model).describe(SCENE)
        assert process.wait(60) in (0, -signal.SIGTERM)
        assert process.stderr.read() == ""


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page(client, expected, tmp_path):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        requested = []
        page.on("request", lambda request: requested.append(request.url.removeprefix("blob:")))
        page.goto(str(client.base_url))
        drop = """([bytes, name]) => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
            document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }"""
        page.evaluate(drop, [list(SCENE), MARKUP])
        expect(page.get_by_role("status")).to_have_text(
            f"{MARKUP}: {len(expected['detections'])} found"
        )
        picture = page.locator("#picture").bounding_box()
        zoom = picture["width"] / expected["width"]
        for box, found in zip(page.locator(".box").all(), expected["detections"], strict=True):
            assert box.inner_text().startswith(found["name"])
            place = box.bounding_box()
            corner = [(place[axis] - picture[axis]) / zoom for axis in "xy"]
            assert corner == pytest.approx(found["box"][:2], abs=0.5)
        assert (page.title(), page.locator("img").count()) == ("ortdeform", 1)

        (tmp_path / "notes.png").write_text("text")
        page.set_input_files("#file", tmp_path / "notes.png")
        expect(page.get_by_role("status")).to_contain_text("notes.png: This is not an image")
        assert all(url.startswith(str(client.base_url)) for url in requested)
