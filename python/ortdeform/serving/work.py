"""One request's work on its picture, on a thread of the pool."""

import base64
import io
import threading
from typing import Any

from PIL import Image

from ..detection.detector import Detector
from ..detection.heap import give_back
from ..detection.images import count_pixels
from .memory import PixelBudget, expect_room_for

_PREVIEW_SIDE = 1600


def answer_for(
    content: bytes,
    detector: Detector,
    budget: PixelBudget,
    with_preview: bool,
    dropped: threading.Event,
) -> dict[str, Any] | None:
    """None if the request is `dropped` before the model has begun."""
    if dropped.is_set():
        return None
    pixels = count_pixels(content, detector.max_pixels)
    with budget.holding(pixels):
        if dropped.is_set():
            return None
        expect_room_for(pixels)
        answer = _describe(content, detector, with_preview, dropped)
        give_back(pixels)
        return answer


def _describe(
    content: bytes, detector: Detector, with_preview: bool, dropped: threading.Event
) -> dict[str, Any] | None:
    """A function of its own, so that the picture is gone before the budget is given back."""
    picture = detector.read(content)
    if dropped.is_set():
        return None
    answer = detector.describe(picture)
    return answer | {"preview": _preview(picture)} if with_preview else answer


def _preview(picture: Image.Image) -> str:
    """A browser may not know the upload's format, or may turn or play it in its own way."""
    scale = min(_PREVIEW_SIDE / max(picture.size), 1)
    width, height = (max(round(side * scale), 1) for side in picture.size)
    small = picture.resize((width, height), reducing_gap=2)
    small.info = {}
    small.save(file := io.BytesIO(), "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
