"""`ortdeform detect`: many files, of which some may be bad."""

import contextlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TextIO

from PIL import Image
from rich.console import Console
from rich.progress import Progress

from ..storage.drafts import draft_of
from .coco import CocoIds
from .detector import Detector
from .drawing import draw_boxes
from .folders import ANNOTATED, FoundImages
from .masks import Masks

_WORKERS = 2  # One decodes while the other runs the model.


def detect_files(
    detector: Detector,
    found: FoundImages,
    out: TextIO,
    coco: CocoIds | None,
    pictures: Path | None,
) -> int:
    """Write JSON lines, or COCO's results. Report each bad file, and return their number."""
    images = found.images
    if coco:
        _expect_distinct_ids(coco, images)
    # Pictures on two of Windows' drives have no root, and only annotating needs one.
    root = os.path.commonpath([_as_named(image).parent for image in images]) if pictures else ""

    # Only these can be where an annotated picture goes, and comparing with all would be slow.
    inputs = [image for image in images if image.resolve().name.endswith(ANNOTATED)]

    def records_of(image: Path) -> list[dict[str, Any]] | Exception:
        try:
            picture = detector.read(image)
            detections = detector(picture)
            answer = detector.as_data(detections, picture.size)
            if pictures:
                target = pictures / f"{_as_named(image).relative_to(root)}{ANNOTATED}"
                _annotate(picture, answer["detections"], detections.masks, target, inputs)
            return coco.results(image, answer) if coco else [{"file": str(image), **answer}]
        except (MemoryError, OSError, ValueError) as error:
            return error

    console, failures, written = Console(stderr=True), 0, 0
    is_quiet = out.isatty() or not console.is_terminal
    progress = Progress(console=console, transient=True, redirect_stdout=False, disable=is_quiet)
    out.write("[" if coco else "")
    with ThreadPoolExecutor(_WORKERS) as pool, contextlib.nullcontext() if is_quiet else progress:
        results = progress.track(pool.map(records_of, images), len(images), description="Detecting")
        try:
            for image, records in zip(images, results, strict=True):
                if isinstance(records, Exception):
                    console.out(
                        f"Error: {str(image)!r}: {str(records) or 'Out of memory'}", highlight=False
                    )
                    failures += 1
                    continue
                for record in records:
                    out.write(f"{',' if coco and written else ''}{json.dumps(record)}\n")
                    written += 1
        finally:
            pool.shutdown(cancel_futures=True)
    out.write("]\n" if coco else "")
    summary = f"Read {len(images) - failures} of {len(images)} images"
    console.out(f"{summary}{found.describe_the_rest()}", highlight=False)
    return failures


def _expect_distinct_ids(coco: CocoIds, images: Sequence[Path]) -> None:
    ids: Counter[Any] = Counter()
    for image in images:
        with contextlib.suppress(ValueError):  # It is reported in its turn.
            ids[coco.image_id(image)] += 1
    if shared := [image_id for image_id, count in ids.items() if count > 1]:
        raise ValueError(f"Several of the images would have the image_id {shared[0]!r}")


def _as_named(image: Path) -> Path:
    """Links keep their own names, so that the annotated pictures lie as the user's do."""
    return Path(os.path.normpath(image.absolute()))


def _annotate(
    picture: Image.Image,
    detections: Sequence[dict[str, Any]],
    masks: Masks | None,
    target: Path,
    inputs: Sequence[Path],
) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    captions = [f"{found['name']}: {found['score']:.0%}" for found in detections]
    boxes, patches = [found["box"] for found in detections], masks.patches() if masks else ()
    with draft_of(target, inputs) as draft:
        draw_boxes(picture, boxes, captions, patches).save(draft, "JPEG", quality=90)
