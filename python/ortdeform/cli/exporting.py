"""The command from a trained detector to a file. It imports PyTorch only when it is called."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import options

if TYPE_CHECKING:
    from ortdeform_torch import DetectorReport


def export(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A config of mmdetection or detectron2, or a Transformers model's name or folder.",
        ),
    ],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The ONNX file to write.")],
    checkpoint: Annotated[
        Path | None, typer.Option(help="A config's trained weights: .pth or .pkl.")
    ] = None,
    image: Annotated[
        Path | None, typer.Option(help="A photo like those that the model is for, to check with.")
    ] = None,
    labels: options.Labels = None,
    precision: options.Precision = "float32",
) -> None:
    """Turn a trained detector into a checked file that `detect` and `serve` take as it is.

    An mmdetection config is a Python program, as is any that ends in .py, and it is run.

    So export only configs that you trust. No code in a checkpoint is run.
    """
    start = time.monotonic()

    def show(step: str) -> None:
        typer.echo(f"[{time.monotonic() - start:3.0f} s] {step}", err=True)

    show("Starting PyTorch")
    from ortdeform_torch import ExportError, export_detector

    options.allow_imports_from_here()  # For a config's `custom_imports`.
    try:
        report = export_detector(
            source,
            out,
            checkpoint=checkpoint,
            image=image,
            class_names=labels,
            precision=precision,
            progress=show,
        )
    except ExportError as error:
        raise ValueError(error) from error
    show("Done")
    typer.echo("\n".join(_described(report)))


def _described(report: "DetectorReport") -> Iterator[str]:
    agreement, names, size = report.agreement, report.class_names, report.preprocessing.size
    sizes = f"an input of {size[1]} x {size[0]}" if size else "free sizes"
    classes = f", for {len(names)} classes" if names else ""
    yield f"Wrote {report.path}: boxes{' and masks' * report.has_masks}{classes}, with {sizes}."
    masks = f", and masks have an IoU of at least {agreement.mask_iou:.4f}" * report.has_masks
    yield (
        f"{agreement.matched} detections match those of {report.library}: boxes are within "
        f"{agreement.box_error:.2g} pixels, scores within {agreement.score_error:.2g}{masks}."
    )
    if agreement.unmatched:
        yield f"{agreement.unmatched} more differ, as rounding alone makes the library's differ."
    yield from report.notes
    if report.preprocessing.resize.startswith("opencv"):
        yield "It resizes with OpenCV, so it needs the `opencv` extra wherever it runs."
