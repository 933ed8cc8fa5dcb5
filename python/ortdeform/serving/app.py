"""The HTTP interface, for Uvicorn and Ray Serve alike."""

import asyncio
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata, resources
from typing import Any

import prometheus_client as prometheus
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from PIL import Image
from pydantic import BaseModel, Field

from ..detection.detector import Detector
from ..detection.errors import ImageError, ImageTooLargeError, NotAnImageError
from ..detection.images import ignore_decoder_warnings
from .limits import Limits
from .memory import PixelBudget
from .uploads import OPENAPI_BODY, client_has_gone, read_upload, until_disconnected
from .work import answer_for

_WARM_UP_SIDE = 256
_STATUS_OF = {ImageTooLargeError: 413, NotAnImageError: 415, ImageError: 422}
_RETRY = {"Retry-After": "1"}
_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src data:; connect-src 'self'"
)


class Mask(BaseModel):
    size: tuple[int, int] = Field(description="The picture's height and width.")
    counts: str = Field(description="COCO's compressed run lengths.")


class Detection(BaseModel):
    box: tuple[float, float, float, float] = Field(description="x1, y1, x2, y2, in pixels.")
    score: float
    label: int
    name: str
    mask: Mask | None = Field(None, description="If the model has masks.")


class Answer(BaseModel):
    width: int = Field(description="Of the upright picture.")
    height: int
    detections: list[Detection] = Field(description="The highest score first.")
    preview: str | None = Field(None, description="If asked for, that picture as a data URL.")


class Refusal(BaseModel):
    detail: str


_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": cause}
    for status, cause in {
        400: "The body is empty, or is a form without one file.",
        408: "The upload stalled.",
        413: "There are too many bytes or pixels.",
        415: "This is not an image in a known format.",
        422: "The image is damaged, or the model cannot run on it.",
        503: "The queue is full, or memory is short. See Retry-After.",
    }.items()
}


class _Service:
    """Only the event loop touches `admitted`, so it needs no lock."""

    def __init__(self, detector: Detector, limits: Limits) -> None:
        self._detector, self._limits, self._admitted = detector, limits, 0
        self._pool = ThreadPoolExecutor(limits.workers, "detect")
        self._budget = PixelBudget(limits.pixels)
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self._requests = prometheus.Counter(
            "ortdeform_requests", "Requests to /detect.", ["status"], registry=registry
        )
        self._seconds = prometheus.Histogram(
            "ortdeform_request_seconds", "From a request to its detections.", registry=registry
        )
        prometheus.Gauge(
            "ortdeform_requests_in_flight", "Arriving, waiting or running.", registry=registry
        ).set_function(lambda: self._admitted)

    async def detect(self, request: Request, preview: bool = False) -> Response:
        """Find the objects in one image, sent as the raw body or as a form's file."""
        start, status = time.perf_counter(), 500
        try:
            response = JSONResponse(await self._answer(request, preview))
            self._seconds.observe(time.perf_counter() - start)
            status = response.status_code
            return response
        except HTTPException as refusal:
            status = refusal.status_code
            raise
        finally:
            self._requests.labels(status).inc()

    async def health(self) -> dict[str, str]:
        """The model is loaded, and has run once."""
        return {"status": "ok"}

    async def metrics(self) -> Response:
        """For Prometheus."""
        content = prometheus.generate_latest(self._registry)
        return Response(content, media_type=prometheus.CONTENT_TYPE_LATEST)

    async def _answer(self, request: Request, with_preview: bool) -> dict[str, Any]:
        if self._admitted >= self._limits.capacity:  # Before the body takes any memory.
            raise HTTPException(503, "The queue is full", _RETRY)
        self._admitted += 1
        try:
            return await self._work_on(
                await read_upload(request, self._limits), request, with_preview
            )
        except (ImageError, MemoryError) as error:
            traceback.clear_frames(error.__traceback__)  # They hold the picture, in a cycle.
            if isinstance(error, MemoryError):
                raise HTTPException(503, "Memory is too short for this image", _RETRY) from None
            raise HTTPException(_STATUS_OF[type(error)], str(error)) from None
        finally:
            self._admitted -= 1

    async def _work_on(self, image: bytes, request: Request, with_preview: bool) -> dict[str, Any]:
        dropped = threading.Event()
        job = self._pool.submit(
            answer_for, image, self._detector, self._budget, with_preview, dropped
        )
        done, gone = asyncio.wrap_future(job), asyncio.create_task(until_disconnected(request))
        try:
            await asyncio.wait(
                list[asyncio.Future[Any]]((done, gone)), return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            has_gone = gone.done()
            dropped.set()
            gone.cancel()
        # It keeps its place in the queue until its turn, as its upload does in memory.
        answer = await done
        if has_gone or answer is None:
            raise client_has_gone()
        return answer


def create_app(detector: Detector, limits: Limits | None = None) -> FastAPI:
    """The model runs once before this returns, so no request meets a cold or broken one."""
    ignore_decoder_warnings()
    side = min(_WARM_UP_SIDE, int(detector.max_pixels**0.5))
    detector(Image.effect_noise((side, side), 64))
    service = _Service(detector, limits or Limits())
    page = (resources.files(__package__) / "page.html").read_text("utf-8")

    # FastAPI's pages of documentation would load scripts from elsewhere.
    version = metadata.version("ortdeform")
    app = FastAPI(title="ortdeform", version=version, docs_url=None, redoc_url=None)
    app.post(
        "/detect",
        response_model=Answer,
        responses=_REFUSALS,
        openapi_extra={"requestBody": OPENAPI_BODY},
    )(service.detect)
    app.get("/health")(service.health)
    app.get("/metrics", response_class=PlainTextResponse)(service.metrics)

    @app.get("/", include_in_schema=False)
    async def show_page() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    return app
