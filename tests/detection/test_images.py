"""Images and label files as people have them."""

import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps

from ortdeform import Detector, ImageError
from ortdeform.detection.images import read_image
from ortdeform.detection.metadata import read_class_names
from pictures import SCENES, encode, stored_turned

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
    # JPEG's own loss can change which of a digit's boxes wins, so that is on both sides.
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
    assert np.abs(upright.astype(int) - COLOUR).mean() < 1
    expected = detector.describe(upright)
    assert expected["detections"]
    for source in (content, path, str(path), Image.open(path)):
        assert detector.describe(source) == expected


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


def png(values, *chunks):
    """Pillow writes no 16-bit colour, and no damaged chunk."""
    height, width, channels = np.atleast_3d(values).shape
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    header = struct.pack(">IIBBBBB", width, height, 8 * values.itemsize, kind, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(row.dtype.newbyteorder(">")).tobytes() for row in values)
    parts = (
        chunk(b"IHDR", header),
        *chunks,
        chunk(b"IDAT", zlib.compress(rows)),
        chunk(b"IEND", b""),
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(parts)


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def packed_twelve_bit_tiff(values):
    data = np.packbits(np.unpackbits(values.astype(">u2").view(np.uint8)).reshape(-1, 16)[:, 4:])
    height, width = values.shape
    tags = {256: width, 257: height, 258: 12, 259: 1, 262: 1, 273: 8, 278: height, 279: data.size}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + data.size)
    return start + data.tobytes() + struct.pack("<H", len(tags)) + entries + bytes(4)


GREY_12, COLOUR_12 = (np.asarray(image, np.uint16) << 4 for image in (GREY, COLOUR))
OPAQUE = np.full_like(GREY_12, 65535)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (packed_twelve_bit_tiff(GREY_12), GREY),
        (tiff(GREY_12, extratags=[(281, "H", 1, 4095)]), GREY),
        (tiff(65535 - DEEP, photometric="miniswhite"), GREY),
        (tiff(1 - np.float32(GREY) / 255, photometric="miniswhite"), GREY),
        (tiff(255 - np.asarray(GREY), photometric="miniswhite"), GREY),
        (png(GREY_12 + 7, chunk(b"sBIT", b"\x0c")), GREY),
        (png(COLOUR_12 + 7, chunk(b"sBIT", 3 * b"\x0c")), COLOUR),
        (png(COLOUR_12 << 4, chunk(b"sBIT", 3 * b"\x0c")), COLOUR),
        (png(GREY_12, chunk(b"sBIT", b"\x0c")), GREY.point(lambda value: value // 16)),
        (png(0 * GREY_12), GREY.point(lambda value: 0)),
    ],
    ids=lambda value: "",
)
@pytest.mark.parametrize("bit_depth", [None, 16])
def test_a_files_own_depth_and_polarity_count(content, expected, bit_depth):
    np.testing.assert_array_equal(read_image(content, bit_depth=bit_depth), expected.convert("RGB"))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (png(GREY_12), GREY),
        (png(np.dstack([GREY_12, OPAQUE])), GREY),
        (png(COLOUR_12), COLOUR),
        (png(np.dstack([COLOUR_12, OPAQUE])), COLOUR),
        (tiff(GREY_12, byteorder=">"), GREY),
        (tiff(COLOUR_12, photometric="rgb"), COLOUR),
        (tiff(COLOUR_12, photometric="rgb", byteorder=">", compression="zlib"), COLOUR),
        (COLOUR_12, COLOUR),
    ],
    ids=lambda value: "",
)
def test_twelve_bits_that_are_not_declared_need_the_setting(source, expected):
    with pytest.raises(ImageError, match=r"may hold 12-bit values.*bit_depth"):
        read_image(source)
    np.testing.assert_array_equal(read_image(source, bit_depth=12), expected.convert("RGB"))
    assert np.max(read_image(source, bit_depth=16)) < 16
    with pytest.raises(ImageError, match="bit_depth is 10, but"):
        read_image(source, bit_depth=10)


def test_a_transparent_value_of_sixteen_bits():
    content = png(np.uint16([[9000, 9001]]), chunk(b"tRNS", struct.pack(">H", 9000)))
    assert np.asarray(read_image(content))[0, :, 0].tolist() == [255, 35]


JUNK = b"Exif\0\0garbagegarbage"
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
CMYK, JPEG = COLOUR.convert("CMYK"), encode(COLOUR, "JPEG")


def tiff_whose_description_overruns():
    right, wrong = (struct.pack("<HHI", 270, 2, length) for length in (10, 10**9))
    content = encode(COLOUR, "TIFF", description=9 * "x")
    assert right in content
    return content.replace(right, wrong)


def jpeg_with(marker, data):
    return JPEG[:2] + bytes([0xFF, marker]) + struct.pack(">H", len(data) + 2) + data + JPEG[2:]


@pytest.mark.parametrize(
    ("content", "clean"),
    [
        (encode(COLOUR, "JPEG", exif=JUNK, dpi=(72, 72)), JPEG),
        *[(encode(COLOUR, name, exif=JUNK), encode(COLOUR, name)) for name in ("PNG", "WEBP")],
        *[(encode(CMYK, "JPEG", icc_profile=icc), encode(CMYK, "JPEG")) for icc in (SRGB, JUNK)],
        *[
            (png(np.asarray(COLOUR), broken), encode(COLOUR))
            for broken in (
                chunk(b"tEXt", b"Title\0x")[:-4] + bytes(4),
                chunk(b"pHYs", b"short"),
                chunk(b"iCCP", b"name\0\x07junk"),
                chunk(b"zTXt", b"Comment\0\0" + zlib.compress(bytes(5_000_000))),
            )
        ],
        (tiff_whose_description_overruns(), encode(COLOUR)),
        (jpeg_with(0xE0, b"JFIF\0"), JPEG),
        (jpeg_with(0xE2, b"ICC_PROFILE\0"), JPEG),
        (jpeg_with(0xE2, b"MPF\0junk"), JPEG),
        (jpeg_with(0xED, b"Photoshop 3.0\x008BIM\x03\xed"), JPEG),
    ],
    ids=lambda value: "",
)
def test_broken_metadata_does_not_cost_the_picture(content, clean):
    np.testing.assert_array_equal(read_image(content), read_image(clean))


def test_the_orientation_survives_a_broken_neighbour():
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    content = png(np.asarray(COLOUR), chunk(b"pHYs", b"short"), chunk(b"eXIf", exif.tobytes()[6:]))
    assert read_image(content).size == COLOUR.size[::-1]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["AVIF", "HEIF"])
def test_a_phones_formats_are_upright(format, orientation):
    small = COLOUR.resize((24, 16)).resize((96, 64))  # Both formats would blur sharp colours.
    picture = read_image(read_image(stored_turned(small, format, orientation)))
    assert np.abs(np.asarray(picture, int) - np.asarray(small)).mean() < 3
