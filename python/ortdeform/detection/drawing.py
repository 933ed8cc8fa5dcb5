"""Drawing detections on a picture."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .masks import Patch

_BOX_COLOUR = "#ffd400"
_MASK_HUES = (190, 330, 100, 30, 260, 150, 0, 220)
_MASK_OPACITY = np.uint8(110)


def draw_boxes(
    image: Image.Image,
    boxes: Iterable[Sequence[float]],
    captions: Iterable[str],
    masks: Iterable[Patch] = (),
) -> Image.Image:
    """Return a copy of `image` with each box (x1, y1, x2, y2) outlined and captioned."""
    picture = image.convert("RGB")
    for (x, y, pixels), hue in zip(masks, itertools.cycle(_MASK_HUES)):
        if pixels.size:
            picture.paste(f"hsl({hue}, 100%, 50%)", (x, y), Image.fromarray(pixels * _MASK_OPACITY))
    pen = ImageDraw.Draw(picture)
    text_size = max(12, min(picture.size) // 40)
    font = ImageFont.load_default(text_size)
    for (x1, y1, x2, y2), caption in zip(boxes, captions, strict=True):
        (left, right), (top, bottom) = sorted((x1, x2)), sorted((y1, y2))  # Some heads cross them.
        pen.rectangle((left, top, right, bottom), outline=_BOX_COLOUR, width=text_size // 6)
        width, height = pen.textlength(caption, font) + 4, text_size + 3
        left, top = min(left, picture.width - width), max(top - height, 0)
        pen.rectangle((left, top, left + width, top + height), fill=_BOX_COLOUR)
        pen.text((left + 2, top), caption, fill="black", font=font)
    return picture
