"""The parts of PNG, JPEG and TIFF files that Pillow passes over, or stumbles on."""

import io
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from PIL import ExifTags, Image

_PNG, _JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8"
_PNG_CHUNKS_THAT_COUNT = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_PNG_CHUNKS_THAT_WE_READ = (b"eXIf", b"sBIT")
_START_OF_SCAN, _APPLICATIONS = 0xDA, range(0xE0, 0xF0)
_TIFF_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_TIFF_TAGS_THAT_COUNT = {
    *(256, 257, 258, 259, 262, 266, 273, 274, 277, 278, 279, 281, 284, 292, 293, 317, 320),
    *(322, 323, 324, 325, 332, 338, 339, 347, *range(512, 522), 529, 530, 531, 532),
}
_LARGEST_TO_COPY = 1_000_000_000


def significant_bits(file: IO[bytes]) -> int | None:
    """What a PNG's sBIT chunk says of its first channel."""
    for kind, length in _png_chunks(file):
        if kind in (b"sBIT", b"IDAT"):
            return file.read(1)[0] if kind == b"sBIT" and length else None
    return None


def orientation_in(read_tags: Callable[[], Image.Exif]) -> int:
    """Tags that cannot be read turn nothing in a viewer either."""
    try:
        return int(read_tags().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Pillow fails on them in many ways.
        return 1


def without_metadata(file: IO[bytes]) -> IO[bytes] | None:
    """The file with only what decides its upright pixels. None for other formats."""
    size, _ = file.seek(0, io.SEEK_END), file.seek(0)
    start = file.read(len(_PNG))
    for mark, bare in {
        _PNG: _bare_png,
        _JPEG: _bare_jpeg,
        **dict.fromkeys(_TIFF_BYTE_ORDERS, _bare_tiff),
    }.items():
        if start.startswith(mark) and len(_PNG) <= size <= _LARGEST_TO_COPY:
            return io.BytesIO(b"".join(bare(file)))
    return None


def _png_chunks(file: IO[bytes]) -> Iterator[tuple[bytes, int]]:
    """Each chunk's type and length, with the file at its contents."""
    end, position = file.seek(0, io.SEEK_END), file.seek(len(_PNG))
    while len(header := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", header)
        yield kind, min(length, end - position - 8)
        position = file.seek(position + length + 12)


def _bare_png(file: IO[bytes]) -> Iterator[bytes]:
    yield _PNG
    for kind, length in _png_chunks(file):
        if kind in (*_PNG_CHUNKS_THAT_COUNT, *_PNG_CHUNKS_THAT_WE_READ):
            body = kind + file.read(length)
            is_mended = kind in _PNG_CHUNKS_THAT_WE_READ
            checksum = struct.pack(">I", zlib.crc32(body)) if is_mended else file.read(4)
            yield struct.pack(">I", length) + body + checksum


def _bare_jpeg(file: IO[bytes]) -> Iterator[bytes]:
    yield _JPEG
    file.seek(len(_JPEG))
    while len(header := file.read(4)) == 4 and header[0] == 0xFF and header[1] != _START_OF_SCAN:
        body = file.read(max(int.from_bytes(header[2:]) - 2, 0))
        if body.startswith(b"Exif\0\0"):
            body = _orientation_alone(body)
            yield header[:2] + struct.pack(">H", len(body) + 2) + body
        elif header[1] not in _APPLICATIONS or body.startswith(
            b"Adobe"
        ):  # That is the colour space.
            yield header + body
    yield header + file.read()


def _orientation_alone(exif: bytes) -> bytes:
    given, kept = Image.Exif(), Image.Exif()

    def read_tags() -> Image.Exif:
        given.load(exif)
        return given

    kept[ExifTags.Base.Orientation] = orientation_in(read_tags) % 65536
    return kept.tobytes()


def _bare_tiff(file: IO[bytes]) -> Iterator[bytes]:
    """Its first directory is written anew in the same place, so that no data moves."""
    file.seek(0)
    content = file.read()
    order = _TIFF_BYTE_ORDERS[content[:4]]
    (start,) = struct.unpack_from(f"{order}I", content, 4)
    count = int.from_bytes(content[start : start + 2], "little" if order == "<" else "big")
    end = min(start + 2 + 12 * count, len(content))
    entries = [content[at : at + 12] for at in range(start + 2, end - 11, 12)]
    kept = [e for e in entries if struct.unpack_from(f"{order}H", e)[0] in _TIFF_TAGS_THAT_COUNT]
    directory = struct.pack(f"{order}H", len(kept)) + b"".join(kept) + bytes(4)
    yield from (content[:start], directory, content[start + len(directory) :])
