"""`ortdeform detect`: many files, of which some may be bad."""

import contextlib
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TextIO

from PIL import Image
from rich.console import Console
from rich.progress import Progress

from ..drawing import draw_boxes
from ..files import draft_of
from .coco import CocoIds
from .detector import Detector
from .images import read_image

# The last three cannot be read. They are listed so that they are reported, not passed over.
_SUFFIXES = ".jpg .jpeg .jfif .png .webp .gif .bmp .tif .tiff .avif .heic .heif".split()  # noqa: SIM905
_ANNOTATED = ".boxes.jpg"
_WORKERS = 2  # One decodes while the other runs the model.


def find_images(paths: Sequence[Path]) -> list[Path]:
    images = [image for path in paths for image in (_images_in(path) if path.is_dir() else [path])]
    if not images:
        raise ValueError(f"There are no images in {', '.join(map(str, paths))}")
    return list({_unfollowed(image): image for image in images}.values())


def _unfollowed(image: Path) -> Path:
    """A picture that is a link keeps the link's name."""
    return image.parent.resolve() / image.name


def _images_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        is_image = path.suffix.lower() in _SUFFIXES and not path.name.endswith(_ANNOTATED)
        if is_image and not is_hidden and not path.is_dir():
            yield path


def detect_files(
    detector: Detector,
    images: Sequence[Path],
    out: TextIO,
    coco: CocoIds | None,
    pictures: Path | None,
) -> int:
    """Write JSON lines, or COCO's results. Report each bad file, and return their number."""
    if coco:
        _expect_distinct_ids(coco, images)
    root = os.path.commonpath([_unfollowed(image).parent for image in images])

    def records_of(image: Path) -> list[dict[str, Any]] | Exception:
        try:
            picture = read_image(image, detector.max_pixels)
            found = detector.describe(picture)
            if pictures:
                target = pictures / f"{_unfollowed(image).relative_to(root)}{_ANNOTATED}"
                _annotate(picture, found["detections"], target)
            return coco.results(image, found) if coco else [{"file": str(image), **found}]
        except (MemoryError, OSError, ValueError) as error:
            return error

    console, failures, written = Console(stderr=True), 0, 0
    is_quiet = out.isatty() or not console.is_terminal
    progress = Progress(console=console, transient=True, redirect_stdout=False, disable=is_quiet)
    out.write("[" if coco else "")
    with ThreadPoolExecutor(_WORKERS) as pool, progress:
        results = progress.track(pool.map(records_of, images), len(images), description="Detecting")
        try:
            for image, records in zip(images, results, strict=True):
                if isinstance(records, Exception):
                    console.out(f"Error: {str(image)!r}: {records}", highlight=False)
                    failures += 1
                    continue
                for record in records:
                    out.write(f"{',' if coco and written else ''}{json.dumps(record)}\n")
                    written += 1
        finally:
            pool.shutdown(cancel_futures=True)
    out.write("]\n" if coco else "")
    console.out(f"Read {len(images) - failures} of {len(images)} images", highlight=False)
    return failures


def _expect_distinct_ids(coco: CocoIds, images: Sequence[Path]) -> None:
    ids: Counter[Any] = Counter()
    for image in images:
        with contextlib.suppress(ValueError):  # It is reported in its turn.
            ids[coco.image_id(image)] += 1
    if shared := [image_id for image_id, count in ids.items() if count > 1]:
        raise ValueError(f"Several of the images would have the image_id {shared[0]!r}")


def _annotate(picture: Image.Image, detections: Sequence[dict[str, Any]], target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    captions = [f"{found['name']}: {found['score']:.0%}" for found in detections]
    with draft_of(target) as draft:
        draw_boxes(picture, [found["box"] for found in detections], captions).save(
            draft, quality=90
        )
