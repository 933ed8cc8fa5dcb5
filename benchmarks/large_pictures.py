"""The largest picture that is admitted, in `Detector` and in a capped server. Linux only."""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import typer
from PIL import ExifTags, Image

from ortdeform import Detector
from ortdeform.bench.report import print_markdown
from ortdeform.bench.timing import describe_machine
from scaling import peak_resident_bytes, resident_bytes

_SIZE, _AT_ONCE, _CAP = (8888, 8888), 8, 4 << 30
_AVIF_SIZE = 5900, 5900  # Pillow cannot read the larger ones that it writes.
_FORMS = {
    "1-bit PNG": ("1", "PNG"),
    "16-bit PNG": ("I;16", "PNG"),
    "RGBA PNG": ("RGBA", "PNG"),
    "JPEG": ("RGB", "JPEG"),
    "CMYK JPEG": ("CMYK", "JPEG"),
    "WebP": ("RGB", "WEBP"),
    "AVIF of 35 megapixels": ("RGB", "AVIF"),
    "HEIC": ("RGB", "HEIF"),
}


def in_a_detector(model: Path, picture: Path, threads: int) -> list[str]:
    detector = Detector(model, threads=threads)
    detector(Image.new("RGB", (256, 256)))
    before, start = resident_bytes(), time.perf_counter()
    detector(picture)
    seconds, sizes = time.perf_counter() - start, (before, peak_resident_bytes(), resident_bytes())
    return [f"{seconds:.1f}", *map(megabytes, sizes)]


def in_a_server(model: Path, picture: Path, threads: int) -> list[str]:
    def post(_: int) -> int:
        connection = HTTPConnection("127.0.0.1", port, timeout=600)
        connection.request("POST", "/detect", picture.read_bytes())
        return connection.getresponse().status

    program = Path(sys.executable).with_name("ortdeform")
    command = [str(program), "serve", str(model), "--port", "0", "--threads", str(threads)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            resource.prlimit(server.pid, resource.RLIMIT_AS, (_CAP, _CAP))
            assert server.stderr is not None
            port = int(server.stderr.readline().rpartition(":")[2])
            with ThreadPoolExecutor(_AT_ONCE) as clients:
                statuses = Counter(clients.map(post, range(_AT_ONCE)))
            sizes = resident_bytes(server.pid, "VmHWM"), resident_bytes(server.pid)
        finally:
            server.terminate()
    answers = ", ".join(f"{count} x {status}" for status, count in statuses.items())
    return [answers, *map(megabytes, sizes)]


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f}"


def main(model: Path, threads: int = 2) -> None:
    (turned := Image.Exif())[ExifTags.Base.Orientation] = 6
    rows, processes = [], multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, processes.Pool(1, maxtasksperchild=1) as fresh:
        for name, (mode, format) in _FORMS.items():
            Image.new(mode, _AVIF_SIZE if format == "AVIF" else _SIZE).save(
                picture := Path(folder, name), format, exif=turned.tobytes()
            )
            job = model, picture, threads
            rows.append([name, *fresh.apply(in_a_detector, job), *in_a_server(*job)])
    header = ["", "Seconds", "MB before", "Peak", "After", f"{_AT_ONCE} at once", "Peak", "After"]
    print_markdown(describe_machine(threads), header, rows)


if __name__ == "__main__":
    typer.run(main)
