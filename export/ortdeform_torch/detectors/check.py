"""The end-to-end check: `Detector` on the new file, beside the library's own inference."""

import contextlib
import math
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from PIL import Image

from ortdeform import Detector, ImageError
from ortdeform.bench.errors import BoxError
from ortdeform.library import is_runtime_error

from ..exporting.compare import CHAOS
from ..exporting.errors import ExportError, ParityError, RoundingError
from ..exporting.example import OWN_KERNEL, Reference
from ..exporting.rounding import Shaker
from ..intrusions import quiet
from .library import Found, LibraryDetector
from .matching import Agreement, match
from .pictures import pictures_to_check, with_grain
from .threshold import ABOVE_ANY_SCORE, ALMOST_ZERO

_ENOUGH_DETECTIONS = 5
_GRAINS, _SHAKES = 2, 3


class EndToEndCheck:
    def __init__(
        self, detector: LibraryDetector, given: Image.Image | None, progress: Callable[[str], None]
    ) -> None:
        self._library, self._pictures, self._progress = detector, pictures_to_check(given), progress
        self.references: dict[str, str] = {}
        self.notes: list[str] = []

    def run(self, file: Path, variant: Callable[[float], Path]) -> Agreement:
        """`variant` writes the same graph with another threshold."""
        library, opened, results = self._library, _open(file), []
        for number, picture in enumerate(self._pictures, 1):
            self._progress(
                f"Checking picture {number} of {len(self._pictures)} against {library.library}"
            )
            results.append(self._compare(opened, picture))
        del opened

        counts = [result.matched for result in results]
        if library.threshold is not None and min(counts) > 0:
            self._progress("Checking that it can find nothing")
            if count := len(_run(_open(variant(ABOVE_ANY_SCORE)), self._pictures[-1]).scores):
                raise ParityError(f"the file gives {count} detections where there are none")
        sparse = [p for p, n in zip(self._pictures, counts, strict=True) if n < _ENOUGH_DETECTIONS]
        if library.threshold is not None and sparse:
            self._progress("Checking with no threshold, as little was found")
            opened = _open(variant(ALMOST_ZERO))
            with library.threshold_at(library.model, ALMOST_ZERO):
                results += [self._compare(opened, picture) for picture in sparse]

        total = sum(results, Agreement())
        if total.matched == 0:
            raise ExportError("the model finds nothing in any picture, so it cannot be checked")
        stand_ins = {name: used for name, used in self.references.items() if used != OWN_KERNEL}
        self.notes += [f"{name} was checked against {used}" for name, used in stand_ins.items()]
        return total

    def note_rounding(self, file: Path, exact: Path, precision: str) -> None:
        lowered, original = _open(file), _open(exact)
        errors = (BoxError.between(_run(lowered, p), _run(original, p)) for p in self._pictures)
        self.notes.append(
            f"In {precision}, which is for CPU hosts, it keeps {sum(errors, BoxError(0, 0, 0))}."
        )

    def _compare(self, opened: Detector, picture: Image.Image) -> Agreement:
        """A detection may hang on a tie, which rounding breaks either way. A fault would also show
        with a little grain on the picture, and would change more than rounding does."""
        for seed in range(_GRAINS + 1):
            tried = with_grain(picture, seed) if seed else picture
            expected = self._infer(tried, Reference())
            result = match(_run(opened, tried), expected, tried.size)
            if result.unmatched == 0:
                return result

        count = result.matched + result.unmatched
        miss = (
            f"in a picture of {picture.width} x {picture.height}, {result.unmatched} of {count} "
            f"detections differ from those of {self._library.library}"
        )
        for seed in range(_SHAKES):
            shaken = self._infer(tried, Shaker(seed, math.inf))
            if match(shaken, expected, tried.size).unmatched >= result.unmatched:
                if result.unmatched > result.matched:
                    raise RoundingError(f"{miss}, but {CHAOS}")
                return result
        raise ParityError(f"{miss}: {result.first_miss}")

    def _infer(self, picture: Image.Image, reference: Reference) -> Found:
        try:
            with quiet(), reference.active(), torch.no_grad():
                found = self._library.infer(picture)
        except Exception as error:
            cause = textwrap.shorten(f"{type(error).__name__}: {error}", 300)
            raise ExportError(
                f"the inference of {self._library.library} itself fails on the CPU with {cause}"
            ) from error
        self.references |= reference.references
        return found


def _open(file: Path) -> Detector:
    with _as_a_mismatch():
        return Detector(file, threshold=0, threads=torch.get_num_threads())


def _run(opened: Detector, picture: Image.Image) -> Found:
    with _as_a_mismatch():
        found = opened(picture)
    return Found(*found, found.masks)


@contextlib.contextmanager
def _as_a_mismatch() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not (is_runtime_error(error) or isinstance(error, ImageError)):
            raise
        raise ParityError(f"the file does not run: {textwrap.shorten(str(error), 500)}") from error
