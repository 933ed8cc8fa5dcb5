"""`ortdeform serve`, as a process of its own."""

import asyncio
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse

import httpx
import pytest
from fastapi.testclient import TestClient
from onnxruntime.capi import onnxruntime_pybind11_state
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from ortdeform import Detector
from ortdeform.serving import memory
from ortdeform.serving.app import create_app
from ortdeform.serving.limits import Limits
from pictures import SCENES, encode
from servers import served, start_upload, wait_until

SCENE = SCENES[0].read_bytes()
NAMES = [f"<é>{label}" for label in range(11)]


@pytest.fixture(scope="module")
def client(demo_model, tmp_path_factory):
    (labels := tmp_path_factory.mktemp("serve") / "labels.txt").write_text(
        "\n".join(NAMES), "utf-8"
    )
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


@pytest.mark.posix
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


class Held(Detector):
    """Notes each picture's width when its decoding begins, and holds it until it is let go."""

    def __init__(self, model):
        self.begun, self.may_go_on = [], threading.Event()
        super().__init__(model)

    def read(self, image):
        picture = super().read(image)
        if isinstance(image, bytes):
            self.begun.append(picture.width)
            assert self.may_go_on.wait(60)
        return picture


async def post(app, width, leaves=None):
    """The status of one request, straight to the app. The client goes when `leaves` is set."""
    messages = [{"type": "http.request", "body": encode(Image.new("L", (width, 100)))}]
    scope = {
        "type": "http",
        "method": "POST",
        "path": "/detect",
        "headers": [],
        "query_string": b"",
    }
    sent = []

    async def receive():
        if messages:
            return messages.pop()
        await (leaves or asyncio.Event()).wait()
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    await app(scope, receive, send)
    return sent[0]["status"]


async def settle(condition):
    await asyncio.to_thread(wait_until, condition)
    await asyncio.sleep(0.2)


def test_work_whose_client_has_gone_is_dropped(demo_model):
    async def run():
        leaves = asyncio.Event()
        clients = [(101, leaves), (102, leaves), (103, None)]
        requests = asyncio.gather(*(post(app, *client) for client in clients))
        await settle(lambda: detector.begun)
        leaves.set()
        await asyncio.sleep(0.2)
        detector.may_go_on.set()
        return await requests

    app = create_app(detector := Held(demo_model), Limits(workers=1))
    assert (asyncio.run(run()), detector.begun) == ([499, 499, 200], [101, 103])


@pytest.mark.parametrize(("widths", "at_once"), [((100, 101, 102), 2), ((900, 901, 902), 1)])
def test_pictures_wait_for_the_budget_of_pixels(demo_model, widths, at_once):
    async def run():
        requests = asyncio.gather(*(post(app, width) for width in widths))
        await settle(lambda: len(detector.begun) >= at_once)
        begun = len(detector.begun)
        detector.may_go_on.set()
        return begun, await requests

    app = create_app(detector := Held(demo_model), Limits(workers=3, pixels=25_000))
    assert asyncio.run(run()) == (at_once, [200] * 3)


def test_short_memory_is_a_503(demo_model, tmp_path, monkeypatch):
    def fail(*_):
        raise onnxruntime_pybind11_state.Fail("Failed to allocate memory for requested buffer")

    files = {"memory.max": "900000000", "memory.current": "899000000"}
    for name, text in (files | {"memory.stat": "active_file 0\ninactive_file 0"}).items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_CONTAINER", tmp_path)
    client = TestClient(create_app(detector := Detector(demo_model)))
    large = encode(Image.new("L", (2000, 1000)))
    response = client.post("/detect", content=large)
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    (tmp_path / "memory.max").write_text("max")
    assert client.post("/detect", content=large).is_success
    monkeypatch.setattr(detector.session, "run", fail)
    assert client.post("/detect", content=SCENE).status_code == 503
