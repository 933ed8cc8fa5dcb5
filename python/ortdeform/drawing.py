"""Drawing detections on a picture."""

from collections.abc import Iterable, Sequence

from PIL import Image, ImageDraw, ImageFont

_BOX_COLOUR = "#ffd400"


def draw_boxes(
    image: Image.Image, boxes: Iterable[Sequence[float]], captions: Iterable[str]
) -> Image.Image:
    """Return a copy of `image` with each box (x1, y1, x2, y2) outlined and captioned."""
    picture = image.convert("RGB")
    pen = ImageDraw.Draw(picture)
    text_size = max(12, min(picture.size) // 40)
    font = ImageFont.load_default(text_size)
    for (left, top, right, bottom), caption in zip(boxes, captions, strict=True):
        pen.rectangle((left, top, right, bottom), outline=_BOX_COLOUR, width=text_size // 6)
        width, height = pen.textlength(caption, font) + 4, text_size + 3
        x, y = min(left, picture.width - width), max(top - height, 0)
        pen.rectangle((x, y, x + width, y + height), fill=_BOX_COLOUR)
        pen.text((x + 2, y), caption, fill="black", font=font)
    return picture
