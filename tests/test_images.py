"""Images and label files as people have them."""

import io
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from ortdeform import Detector, ImageError
from ortdeform.detection.images import read_image
from ortdeform.detection.metadata import read_class_names
from pictures import SCENES, encode

COLOUR = Image.open(SCENES[0]).convert("RGB")
GREY, PALETTE = COLOUR.convert("L"), COLOUR.quantize()
DEEP = np.asarray(GREY).astype(np.uint16) * 257


def as_a_phone_saves_it(format, orientation, turn, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return encode(COLOUR.transpose(turn), format, exif=exif, **options)


LOSSLESS = {
    **{name: (encode(COLOUR, name), COLOUR) for name in ("PNG", "BMP", "TIFF")},
    "WebP": (encode(COLOUR, "WEBP", lossless=True), COLOUR),
    "animated GIF": (encode(PALETTE, "GIF", save_all=True, append_images=[GREY]), PALETTE),
    "palette": (encode(PALETTE), PALETTE),
    "grey": (encode(GREY), GREY),
    "grey and alpha": (encode(GREY.convert("LA")), GREY),
    "alpha": (encode(COLOUR.convert("RGBA")), COLOUR),
    "CMYK": (encode(COLOUR.convert("CMYK"), "TIFF"), COLOUR),
    "16-bit PNG": (encode(Image.fromarray(DEEP)), GREY),
    "16-bit big-endian TIFF": (encode(Image.fromarray(DEEP.astype(">u2")), "TIFF"), GREY),
    "float TIFF": (encode(Image.fromarray(np.float32(GREY) / 255), "TIFF"), GREY),
    "turned PNG": (as_a_phone_saves_it("PNG", 6, Image.Transpose.ROTATE_90), COLOUR),
    "turned TIFF": (as_a_phone_saves_it("TIFF", 8, Image.Transpose.ROTATE_270), COLOUR),
    "mirrored WebP": (
        as_a_phone_saves_it("WEBP", 2, Image.Transpose.FLIP_LEFT_RIGHT, lossless=True),
        COLOUR,
    ),
    "array": (np.asarray(COLOUR), COLOUR),
    "float array": (np.asarray(COLOUR) / 255, COLOUR),
    "16-bit array": (DEEP[..., None], GREY),
}


@pytest.fixture(scope="module")
def detector(demo_model):
    return Detector(demo_model)


@pytest.mark.parametrize("name", LOSSLESS)
def test_each_form_gives_the_clean_pictures_detections(detector, name):
    source, clean = LOSSLESS[name]
    expected = detector.describe(np.asarray(clean.convert("RGB")))
    assert expected["detections"]
    assert detector.describe(source) == expected


@pytest.mark.parametrize(
    "content",
    [
        as_a_phone_saves_it("JPEG", 6, Image.Transpose.ROTATE_90, quality=100, subsampling=0),
        encode(COLOUR.convert("CMYK"), "JPEG", quality=100),
    ],
    ids=["turned", "CMYK"],
)
def test_jpegs_from_a_path_from_bytes_and_from_pillow(detector, tmp_path, content):
    (path := tmp_path / "à photo.JPG").write_bytes(content)
    expected = detector(COLOUR)
    for source in (content, path, str(path), Image.open(path)):
        found = detector(source)
        assert sorted(found.labels) == sorted(expected.labels)
        np.testing.assert_allclose(np.sort(found.boxes, 0), np.sort(expected.boxes, 0), atol=1)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_each_orientation_is_applied_once(format, orientation):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    content = encode(COLOUR, format, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    np.testing.assert_array_equal(read_image(read_image(content)), expected)


def test_a_mistyped_tag_does_not_cost_the_photo():
    tags = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 4, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    assert read_image(encode(COLOUR, "JPEG", exif=exif)).size == COLOUR.size[::-1]


def test_what_is_transparent_is_white_whatever_it_hides():
    assert (
        read_image(encode(Image.new("RGBA", (1, 1), (9, 9, 9, 0)))).getpixel((0, 0)) == (255,) * 3
    )


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "not an image"),
        *[(encode(COLOUR, name)[:3000], "cut short") for name in ("PNG", "JPEG", "BMP", "GIF")],
        (np.zeros((3, 20, 30), np.uint8), r"shape \[3, 20, 30\]"),
        (np.full((20, 30, 3), 200.0), "range of these float64 pixels"),
        (np.zeros((0, 30, 3), np.uint8), "no pixels"),
        (encode(Image.new("1", (9000, 9000))), "over the limit"),
        (encode(Image.new("1", (15000, 15000))), "exceeds limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_refused_with_the_cause(source, cause):
    with pytest.raises(ImageError, match=cause):
        read_image(source)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["", "\r\n", "\r\n \r\n"])
def test_a_label_file_from_windows(tmp_path, encoding, end):
    (path := tmp_path / "labels.txt").write_bytes(f"café \r\ntraffic light{end}".encode(encoding))
    assert read_class_names(path) == ("café", "traffic light")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"a\n\nb", "Line 2 .* is empty"), (b"", "Line 1"), (b"caf\xe9\n", "Save it as UTF-8")],
)
def test_an_ambiguous_label_file_is_refused(tmp_path, content, cause):
    (path := tmp_path / "labels.txt").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        read_class_names(path)
