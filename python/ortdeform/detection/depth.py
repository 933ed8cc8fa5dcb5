"""Samples of more than eight bits, as bytes."""

import re
import sys
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

from .containers import significant_bits
from .errors import ImageError
from .strips import Box, by_strips, strips_of

BIT_DEPTHS = range(8, 17)
_LARGEST_OF_TWELVE_BITS = 4095
_WHITE_IS_ZERO = 0
# Pillow keeps the high byte of a 16-bit colour. Told the other byte order, it keeps the low one.
_DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16([BLN])")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def expect_bit_depth(bit_depth: int | None) -> None:
    if bit_depth is not None and bit_depth not in BIT_DEPTHS:
        raise ValueError(f"bit_depth is {bit_depth!r}, expected a whole number from 8 to 16")


def array_as_bytes(values: NDArray[Any], bit_depth: int | None) -> NDArray[np.uint8]:
    if values.dtype != np.uint16 and values.dtype.newbyteorder() != np.uint16:
        return _unit_as_bytes(values)
    colours = values[..., :3] if values.ndim == 3 else values
    bits = _bits_in_use(int(colours.max(initial=0)), bit_depth)
    return _top_bytes(values, bits)


def load_as_bytes(image: Image.Image, file: IO[bytes] | None, bit_depth: int | None) -> Image.Image:
    """Decode `image`, into eight bits a channel. `file` is the one that it was opened from."""
    has_deep_colour = file is not None and any(map(_DEEP_COLOUR.fullmatch, _raw_modes(image)))
    image.load()
    if image.mode.startswith("I;16"):
        return _narrowed(image, "L", lambda box: np.asarray(image.crop(box)), file, bit_depth)
    if image.mode in ("I", "F"):
        grey = by_strips("L", image.size, lambda box: _unit_as_bytes(np.asarray(image.crop(box))))
        return _with_black_as_zero(grey, image)
    if not has_deep_colour or file is None:
        return image

    brightest = max(np.array(image.getextrema())[:3, 1])
    if brightest > _LARGEST_OF_TWELVE_BITS >> 8 and not (_declared_bits(image, file) or bit_depth):
        return image
    low = _low_bytes(file, str(image.format))

    def samples(box: Box) -> NDArray[np.uint16]:
        high = np.asarray(image.crop(box), np.uint16)
        return np.asarray(high << 8 | np.asarray(low.crop(box)))

    return _narrowed(image, image.mode, samples, file, bit_depth)


def _narrowed(
    image: Image.Image,
    mode: str,
    samples: Callable[[Box], NDArray[np.uint16]],
    file: IO[bytes] | None,
    bit_depth: int | None,
) -> Image.Image:
    largest = used = 0
    for box in strips_of(image.size):
        colours = np.atleast_3d(samples(box))[..., :3]
        largest = max(largest, int(colours.max()))
        used |= int(np.bitwise_or.reduce(colours, None))
    declared = _declared_bits(image, file)
    # A PNG's significant bits should be the high ones, yet some cameras write them as the low.
    are_high = declared and image.format == "PNG" and used % (1 << 16 - declared) == 0
    if declared and (are_high or largest >> declared):
        declared = 16
    bits = _bits_in_use(largest, declared or bit_depth)

    narrow = by_strips(mode, image.size, lambda box: _top_bytes(samples(box), bits))
    if (key := image.info.get("transparency")) is not None:
        shown = by_strips("1", image.size, lambda box: (np.atleast_3d(samples(box)) != key).any(2))
        narrow.putalpha(shown)
    return _with_black_as_zero(narrow, image)


def _bits_in_use(largest: int, stated: int | None) -> int:
    if stated is None and 0 < largest <= _LARGEST_OF_TWELVE_BITS:
        guess = next(bits for bits in (8, 10, 12) if largest >> bits == 0)
        raise ImageError(
            f"The image has 16 bits a sample, but none is over {largest}. It may hold {guess}-bit "
            f"values, or be nearly black, and does not say which. Set bit_depth (--bit-depth) to "
            f"{guess}, or to 16"
        )
    if stated is not None and largest >> stated:
        raise ImageError(f"bit_depth is {stated}, but the image has samples of up to {largest}")
    return stated or 16


def _declared_bits(image: Image.Image, file: IO[bytes] | None) -> int | None:
    """A depth under 16 that the file states."""
    if image.format == "PNG" and file is not None:
        claims = [significant_bits(file)]
    else:
        tags = getattr(image, "tag_v2", {})
        stored, white = (
            np.ravel(tags.get(t, 0))[0] for t in (Tag.BitsPerSample, Tag.MaxSampleValue)
        )
        claims = [int(stored), *(bits for bits in BIT_DEPTHS if white == 2**bits - 1)]
    return next((bits for bits in claims if bits in BIT_DEPTHS[:-1]), None)


def _top_bytes(values: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """Pillow's own conversion would clip at 255. Alpha may use more bits than the colours do."""
    return np.asarray(np.minimum(values >> (bits - 8), 255), np.uint8)


def _unit_as_bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "f" and ((values >= 0) & (values <= 1)).all():
        return np.asarray(np.rint(values * 255), np.uint8)
    raise ImageError(
        f"The range of these {values.dtype} pixels is not known: "
        "expected uint8, uint16, or floats from 0 to 1"
    )


def _with_black_as_zero(narrow: Image.Image, original: Image.Image) -> Image.Image:
    """Pillow heeds a TIFF's polarity only up to eight bits."""
    polarity = getattr(original, "tag_v2", {}).get(Tag.PhotometricInterpretation)
    return narrow.point(lambda value: 255 - value) if polarity == _WHITE_IS_ZERO else narrow


def _raw_modes(image: Image.Image) -> list[str]:
    settings = (tile.args for tile in getattr(image, "tile", ()))
    return [str(args[0] if isinstance(args, tuple) else args) for args in settings]


def _low_bytes(file: IO[bytes], format: str) -> Image.Image:
    image: ImageFile.ImageFile = Image.open(file, formats=[format])
    channels, order = _raw_modes(image)[0].split(";16")
    is_grey = channels == "LA"  # It has no other order, but its four bytes can be read as they are.
    mode = "RGBA" if is_grey else f"{channels};16{_OTHER_ORDER[order]}"
    image.tile = [
        tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
        for tile in image.tile
    ]
    if is_grey:
        _, grey, _, alpha = image.split()
        return Image.merge("RGBA", (grey, grey, grey, alpha))
    return image
