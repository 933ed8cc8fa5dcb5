"""Reading a picture as people have it, into the upright RGB that a viewer shows."""

import contextlib
import io
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image, ImageCms, UnidentifiedImageError

from .containers import orientation_in, without_metadata
from .depth import array_as_bytes, load_as_bytes
from .errors import ImageError, ImageTooLargeError, NotAnImageError
from .strips import Box, by_strips

ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]
Result = TypeVar("Result")

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF")
MAX_PIXELS = 80_000_000
_TURN_FOR_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()


def read_image(
    source: ImageSource, max_pixels: int = MAX_PIXELS, bit_depth: int | None = None
) -> Image.Image:
    """An animation or a file of several pages gives its first. `source` is not changed.

    `bit_depth` is how many bits a 16-bit picture uses, if it does not say so itself.
    """
    if isinstance(source, str | os.PathLike | bytes):
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            return _read(file, max_pixels, lambda image, form: _decode(image, form, bit_depth))
    image = source if isinstance(source, Image.Image) else _from_array(source, bit_depth)
    expect_size(*image.size, max_pixels)
    with _with_plain_errors():
        return _decode(image, None, bit_depth)


def count_pixels(content: bytes, max_pixels: int) -> int:
    """From the file's header alone."""
    return _read(io.BytesIO(content), max_pixels, lambda image, _: image.width * image.height)


def ignore_decoder_warnings() -> None:
    """For our programs. Python would log, and remember, each new remark on a damaged file."""
    warnings.filterwarnings("ignore", module=r"PIL\.")


def expect_size(width: int, height: int, max_pixels: int, subject: str = "The image") -> None:
    if width * height == 0:
        raise ImageError(f"{subject} is {width} x {height}, and has no pixels")
    if width * height > max_pixels:
        raise ImageTooLargeError(
            f"{subject} is {width} x {height}, over the limit of {max_pixels:,} pixels"
        )


def _read(
    file: IO[bytes], max_pixels: int, use: Callable[[Image.Image, IO[bytes]], Result]
) -> Result:
    def attempt(form: IO[bytes]) -> Result:
        image = Image.open(form, formats=FORMATS)
        expect_size(*image.size, max_pixels)
        return use(image, form)

    with _with_plain_errors():
        try:
            return attempt(file)
        except (Image.DecompressionBombError, ImageError, MemoryError):
            raise
        except Exception:  # Pillow gives up on a picture for a fault in a caption.
            if (bare := without_metadata(file)) is None:
                raise
        return attempt(bare)


@contextlib.contextmanager
def _with_plain_errors() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise NotAnImageError(
            f"This is not an image ({', '.join(FORMATS)}), or its header is damaged"
        ) from None
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(str(error)) from None
    except (ImageError, MemoryError):
        raise
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise ImageError(f"The image is damaged or cut short: {error}") from error


def _decode(image: Image.Image, file: IO[bytes] | None, bit_depth: int | None) -> Image.Image:
    picture = _as_rgb(load_as_bytes(image, file, bit_depth))
    # After loading, in which a TIFF turns itself. Pillow's `exif_transpose` would write all tags
    # anew, and fail on those that cameras mistype.
    turn = _TURN_FOR_ORIENTATION.get(orientation_in(image.getexif))
    if picture is not image:
        picture.info = {}  # The picture may be read again, and must not be turned twice.
        if file is not None:
            image.close()
    if turn is not None:
        picture = picture.transpose(turn)
        picture.info = {}
    return picture


def _from_array(source: NDArray[Any], bit_depth: int | None) -> Image.Image:
    array = np.asarray(source)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim != 2 and array.shape[2:] not in ((3,), (4,)):
        raise ImageError(
            f"The array has shape {list(array.shape)}, "
            "expected [height, width] or [height, width, 1, 3 or 4 channels]"
        )
    return Image.fromarray(array_as_bytes(array, bit_depth))


def _as_rgb(image: Image.Image) -> Image.Image:
    def on_white(box: Box) -> Image.Image:
        strip = image.crop(box).convert("RGBA")
        return Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip)

    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        screen = ImageCms.createProfile("sRGB")
        with contextlib.suppress(ImageCms.PyCMSError, TypeError):  # It is broken, or not for CMYK.
            converted = ImageCms.profileToProfile(
                image, io.BytesIO(profile), screen, outputMode="RGB"
            )
            assert converted is not None
            return converted
    if image.has_transparency_data:
        return by_strips("RGB", image.size, on_white)
    return image if image.mode == "RGB" else image.convert("RGB")
