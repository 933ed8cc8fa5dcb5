"""The pictures that a detector is checked on."""

from importlib import resources

import numpy as np
from PIL import Image, ImageOps

from ortdeform.detection.images import read_image

# Wide, tall, so wide that the longer side sets the scale, and small. Few multiples of anything.
_SIZES = ((640, 480), (375, 501), (1001, 403), (299, 283))
_LONGEST_SIDE = 1600  # The libraries hold every mask at the picture's size.


def pictures_to_check(given: Image.Image | None) -> list[Image.Image]:
    """The user's own is the one most likely to hold objects, so it also comes at another shape."""
    assets = resources.files("ortdeform_torch") / "demo" / "assets"
    scenes = [read_image((assets / f"scene-{number}.jpg").read_bytes()) for number in (1, 2, 3)]
    contents = [scenes[0], ImageOps.mirror(given or scenes[1]), scenes[2], ImageOps.flip(scenes[1])]
    pictures = [
        with_grain(content.resize(size), 0) for content, size in zip(contents, _SIZES, strict=True)
    ]
    if given:
        pictures[0] = given.copy()
        pictures[0].thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return pictures


def with_grain(picture: Image.Image, seed: int) -> Image.Image:
    """Flat regions make scores tie, and then either box may win."""
    grain = np.random.default_rng(seed).integers(-3, 4, (picture.height, picture.width, 3))
    return Image.fromarray((np.asarray(picture) + grain).clip(0, 255).astype(np.uint8))
