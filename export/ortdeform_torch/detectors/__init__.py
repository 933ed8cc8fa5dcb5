"""A library's whole detector as one file: load it, trace it, check it, and put it in place."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from PIL import Image

from ortdeform import Preprocessing
from ortdeform.detection.images import ImageSource, read_image
from ortdeform.detection.metadata import ClassNames, Metadata, read_class_names
from ortdeform.detection.resizing import resizer
from ortdeform.graph import expect_precision, for_anywhere, rewrite
from ortdeform.library import import_onnxruntime
from ortdeform.operators import Precision
from ortdeform.storage.drafts import FilePath, draft_of, expect_writable, unused_data_name
from ortdeform.storage.models import load_model

from ..exporting.errors import ExportError
from ..exporting.writing import FileFormat
from ..intrusions import one_at_a_time
from .check import EndToEndCheck
from .libraries import open_detector
from .library import LibraryDetector
from .matching import Agreement
from .threshold import Threshold
from .tracing import OPSET, trace

__all__ = ["DetectorReport", "export_detector"]

Progress = Callable[[str], None]


@dataclasses.dataclass(frozen=True)
class DetectorReport:
    path: Path
    library: str
    preprocessing: Preprocessing
    class_names: tuple[str, ...] | None
    has_masks: bool
    agreement: Agreement
    """Between the file and the library's own inference, over all the pictures of the check."""
    references: Mapping[str, str]
    """For each of the library's compiled functions, what stood for it in that inference."""
    notes: tuple[str, ...]
    """What a user of the file should know, such as that its size had to be fixed."""


@one_at_a_time()
def export_detector(
    model: Any,
    path: FilePath,
    *,
    checkpoint: FilePath | None = None,
    config: Any = None,
    image: ImageSource | None = None,
    class_names: ClassNames | None = None,
    precision: Precision = "float32",
    progress: Progress = lambda step: None,
) -> DetectorReport:
    """Write a file for `ortdeform.Detector`, once it has given the library's own detections.

    Args:
        model: A detector of mmdetection, detectron2, Transformers or torchvision, which is left as
            it was. Or what `ortdeform export` takes: a config file, or a model's name or folder.
        checkpoint: The weights for a config file.
        config: For a model in memory that does not carry it: mmdetection's or detectron2's
            config, or Transformers' image processor.
        image: A picture like those that the model is for, to check with.
        class_names: These stand in for the library's, as a list or a file with one on each line.
        precision: As for `ortdeform.optimize`. The check is made before that step, and a note
            says what the step does to the detections.
        progress: Is told of each step as it begins.

    Raises:
        ParityError: The file's detections differ from the library's.
        ExportError: A part of the model is not supported, or the weights do not fit it.
    """
    given = model, checkpoint, image, class_names
    inputs = [Path(file) for file in given if isinstance(file, str | os.PathLike)]
    inputs += [file for folder in inputs for file in folder.glob("*") if file.suffix != ".onnx"]
    expect_writable(path, inputs)
    expect_precision(precision)
    import_onnxruntime()
    picture, names = None if image is None else read_image(image), read_class_names(class_names)

    progress("Loading the model")
    detector = open_detector(model, checkpoint, config)
    resizer(detector.preprocessing.resize)  # A missing package is best known now.
    detector.name_classes(names)

    while True:
        try:
            with draft_of(path, inputs) as draft, TemporaryDirectory(dir=draft.parent) as scratch:
                return _write(
                    detector, Path(path), draft, Path(scratch), picture, precision, progress
                )
        except ExportError as failure:
            if (fixed := detector.at_a_fixed_size(failure)) is None:
                raise type(failure)(f"{path} was not written: {failure}") from failure.__cause__
        progress("Trying a fixed size, as free ones failed")
        detector = fixed


def _write(
    detector: LibraryDetector,
    path: Path,
    draft: Path,
    scratch: Path,
    picture: Image.Image | None,
    precision: Precision,
    progress: Progress,
) -> DetectorReport:
    progress("Tracing it")
    traced = trace(detector, scratch)
    progress("Optimizing the graph")
    metadata = Metadata(detector.preprocessing, detector.class_names, detector.pasting)
    form = FileFormat(OPSET, None, False, metadata)
    graph = form.finish(traced, "float32")
    del traced
    threshold = Threshold(graph, detector.threshold)
    exact = draft if precision == "float32" else scratch / "exact.onnx"
    form.save(graph, exact, unused_data_name(path))

    def variant(lowest_score: float) -> Path:
        threshold.set(lowest_score)
        form.save(graph, file := scratch / "variant.onnx", "variant.data")
        return file

    check = EndToEndCheck(detector, picture, progress)
    agreement = check.run(exact, variant)
    if precision != "float32":
        progress(f"Converting it to {precision}")
        rewrite(lowered := load_model(exact), for_anywhere(precision))
        form.save(lowered, draft, unused_data_name(path))
        check.note_rounding(draft, exact, precision)
    return DetectorReport(
        path,
        detector.library,
        detector.preprocessing,
        detector.class_names,
        detector.pasting is not None,
        agreement,
        check.references,
        (*detector.notes, *check.notes),
    )
