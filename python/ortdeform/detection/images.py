"""Reading a picture as people have it, into the upright RGB that a viewer shows."""

import io
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

ImageSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")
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


class ImageError(ValueError):
    """The picture cannot be used."""


class NotAnImageError(ImageError):
    pass


class ImageTooLargeError(ImageError):
    pass


def read_image(source: ImageSource, max_pixels: int = MAX_PIXELS) -> Image.Image:
    """An animation or a file of several pages gives its first. `source` is not changed."""
    if isinstance(source, str | os.PathLike):
        with Path(source).open("rb") as file:
            return _decode(file, max_pixels)
    if isinstance(source, bytes):
        return _decode(io.BytesIO(source), max_pixels)
    image = source if isinstance(source, Image.Image) else _from_array(np.asarray(source))
    expect_size(*image.size, max_pixels)
    return _as_rgb(_upright(image))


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


def _decode(file: io.BufferedIOBase, max_pixels: int) -> Image.Image:
    try:
        image = Image.open(file, formats=FORMATS)  # type: ignore[arg-type]
        expect_size(*image.size, max_pixels)
        return _as_rgb(_upright(image))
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


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` writes all tags anew, and fails on those that cameras mistype."""
    image.load()  # A TIFF turns itself here.
    turn = _TURN_FOR_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if turn is None:
        return image
    turned = image.transpose(turn)
    turned.info = {
        key: image.info[key] for key in image.info.keys() & {"icc_profile", "transparency"}
    }
    return turned


def _from_array(array: NDArray[Any]) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim != 2 and array.shape[2:] not in ((3,), (4,)):
        raise ImageError(
            f"The array has shape {list(array.shape)}, "
            "expected [height, width] or [height, width, 1, 3 or 4 channels]"
        )
    return Image.fromarray(_as_bytes(array))


def _as_bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "u" and values.dtype.itemsize == 2:
        return np.asarray(values >> 8, np.uint8)  # Pillow's own conversion would clip at 255.
    if values.dtype.kind == "f" and ((values >= 0) & (values <= 1)).all():
        return np.asarray(np.rint(values * 255), np.uint8)
    raise ImageError(
        f"The range of these {values.dtype} pixels is not known: "
        "expected uint8, uint16, or floats from 0 to 1"
    )


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _from_array(np.asarray(image))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        screen = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")
        assert converted is not None
        return converted
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
