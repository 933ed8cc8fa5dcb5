"""The parts of PNG and JPEG files that Pillow passes over, or stumbles on."""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import IO

_PNG, _JPEG = b"\x89PNG\r\n\x1a\n", b"\xff\xd8"
_PNG_CHUNKS_THAT_COUNT = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_PNG_CHUNKS_THAT_WE_READ = (b"eXIf", b"sBIT")
_START_OF_SCAN, _APPLICATIONS = 0xDA, range(0xE0, 0xF0)
_JPEG_SEGMENTS_THAT_COUNT = (b"Exif\0\0", b"Adobe")  # The orientation, and the colour space.


def significant_bits(file: IO[bytes]) -> int | None:
    """What a PNG's sBIT chunk says of its first channel."""
    for kind, length in _png_chunks(file):
        if kind in (b"sBIT", b"IDAT"):
            return file.read(1)[0] if kind == b"sBIT" and length else None
    return None


def without_metadata(file: IO[bytes]) -> IO[bytes] | None:
    """A PNG or JPEG file with only what decides its upright pixels. None for other formats."""
    file.seek(0)
    start = file.read(len(_PNG))
    if start == _PNG:
        return io.BytesIO(b"".join(_bare_png(file)))
    return io.BytesIO(b"".join(_bare_jpeg(file))) if start.startswith(_JPEG) else None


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
        if header[1] not in _APPLICATIONS or body.startswith(_JPEG_SEGMENTS_THAT_COUNT):
            yield header + body
    yield header + file.read()
