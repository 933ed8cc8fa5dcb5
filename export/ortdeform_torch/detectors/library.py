"""What `export_detector` asks of each library."""

import abc
import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from ortdeform import Preprocessing
from ortdeform.detection.masks import Pasting

from ..exporting.errors import ExportError


class Found(NamedTuple):
    """Detections in a picture's pixels, in any order."""

    boxes: NDArray[Any]
    scores: NDArray[Any]
    labels: NDArray[Any]
    masks: Any = None


class LibraryDetector(abc.ABC):
    """A private copy of a model, with what its config says about using it."""

    library: ClassVar[str]
    packages: ClassVar[tuple[str, ...]] = ()
    """Where `len`, `min` and `max` must give tensors in a trace, beside the layers' own modules."""

    def __init__(
        self, model: nn.Module, preprocessing: Preprocessing, pasting: Pasting | None = None
    ) -> None:
        if spoilt := next((n for n, x in model.named_parameters() if x.isnan().any()), None):
            raise ExportError(f"The weights {spoilt} hold NaN: the training has diverged")
        self.model: Any = model
        self.preprocessing, self.pasting = preprocessing, pasting
        self.class_names: tuple[str, ...] | None = None
        self.notes: list[str] = []

    @abc.abstractmethod
    def infer(self, picture: Image.Image) -> Found:
        """The library's own inference, with its own preprocessing."""

    @abc.abstractmethod
    def predict(self, model: Any, image: Tensor) -> list[Tensor]:
        """What is traced: from `[1, 3, H, W]`, after `preprocessing`, to boxes in its pixels,
        scores, labels and any masks' maps. `model` is a copy that may be changed."""

    def known_names(self) -> tuple[int | None, list[Any]]:
        """How many labels the model has, and the lists that may name them, the best first."""
        return None, []

    def threshold_places(self, model: Any) -> list[tuple[Any, str]]:
        """Each object and attribute that holds the lowest score of a detection."""
        return []

    def at_a_fixed_size(self, failure: ExportError) -> Self | None:
        """The same model for one size, if free sizes may be what failed."""
        return None

    @property
    def threshold(self) -> float | None:
        return next((getattr(*place) for place in self.threshold_places(self.model)), None)

    @contextlib.contextmanager
    def threshold_at(self, model: Any, value: float) -> Iterator[None]:
        before = [(place, getattr(*place)) for place in self.threshold_places(model)]
        for place, _ in before:
            setattr(*place, value)
        try:
            yield
        finally:
            for place, own in before:
                setattr(*place, own)

    def name_classes(self, given: tuple[str, ...] | None) -> None:
        """A config that was made from COCO's may still name its 80 classes, for a model of 3."""
        count, lists = self.known_names()
        if count is None:
            self.class_names = given
            return
        if given and len(given) != count:
            raise ExportError(f"There are {len(given)} class names, but {count} classes")
        fitting = (names for names in map(_as_names, (given, *lists)) if len(names) == count)
        self.class_names = next(fitting, None)
        if self.class_names is None:
            self.notes.append(
                f"No names were found for its {count} classes, so they have numbers. "
                "Give them as `--labels` or `class_names`."
            )


def _as_names(given: object) -> tuple[str, ...]:
    """Many a config has `classes=("cat")`, which is a string."""
    names = given if isinstance(given, list | tuple) else [given]
    return tuple(map(str, names)) if all(isinstance(name, str | int) for name in names) else ()


def unsupported(part: str) -> ExportError:
    return ExportError(f"{part} is not supported")
