"""The commands that run a model on pictures."""

import contextlib
import enum
import sys
from pathlib import Path
from typing import Annotated

import typer

from .. import plotting
from ..detection.batch import detect_files
from ..detection.coco import CocoIds
from ..detection.detector import DEFAULT_THRESHOLD, Detector
from ..detection.folders import find_images
from ..detection.images import MAX_PIXELS
from ..library import needs_extra
from ..serving.limits import Limits
from ..storage.drafts import draft_of
from . import options


class Format(enum.StrEnum):
    JSONL = "jsonl"
    COCO = "coco"


def detect(
    model: options.Model,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGES...", help="Files or folders.")],
    out: Annotated[
        Path | None, typer.Option(help="A file for the results. By default, they are printed.")
    ] = None,
    format: Annotated[
        Format, typer.Option(help="A line of JSON for each picture, or COCO's list of results.")
    ] = Format.JSONL,
    annotations: Annotated[
        Path | None, typer.Option(help="A COCO file, for the ids of images and categories.")
    ] = None,
    pictures: Annotated[Path | None, typer.Option(help="A folder for annotated pictures.")] = None,
    threshold: Annotated[
        float | None, typer.Option(help=f"The lowest score: {DEFAULT_THRESHOLD}, or 0 for COCO.")
    ] = None,
    labels: options.Labels = None,
    preprocessing: options.PreprocessingFile = None,
    decode: options.Decode = None,
    provider: options.Provider = "cpu",
    device: options.Device = 0,
    threads: options.Threads = None,
    precision: options.Precision = "float32",
    max_pixels: options.MaxPixels = MAX_PIXELS,
    bit_depth: options.BitDepth = None,
) -> None:
    """Find the objects in pictures. A bad file is reported, and makes the exit status 1."""
    is_coco = format == Format.COCO
    if annotations and not is_coco:
        raise ValueError("--annotations needs --format coco")
    if threshold is None:
        threshold = 0 if is_coco else DEFAULT_THRESHOLD  # Average precision needs them all.
    found = find_images(images)
    detector = Detector(
        model,
        threshold=threshold,
        provider=provider,
        device=device,
        threads=threads,
        precision=precision,
        preprocessing=options.read_preprocessing(preprocessing),
        class_names=labels,
        decode=options.import_decoder(decode),
        max_pixels=max_pixels,
        bit_depth=bit_depth,
    )
    coco = CocoIds(annotations, bool(detector.class_names)) if is_coco else None
    with contextlib.ExitStack() as stack:
        stream = sys.stdout
        if out:
            inputs = [model, annotations, labels, preprocessing, *found.images]
            draft = stack.enter_context(draft_of(out, inputs, model))
            stream = stack.enter_context(draft.open("w", encoding="utf-8"))
        failures = detect_files(detector, found, stream, coco, pictures)
        if failures == len(found.images):
            raise typer.Exit(1)  # The draft is dropped, and any earlier results stay.
    raise typer.Exit(1 if failures else 0)


def serve(
    model: options.Model,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    threshold: Annotated[float, typer.Option(help="The lowest score.")] = DEFAULT_THRESHOLD,
    labels: options.Labels = None,
    preprocessing: options.PreprocessingFile = None,
    decode: options.Decode = None,
    provider: options.Provider = "cpu",
    device: options.Device = 0,
    threads: options.Threads = None,
    precision: options.Precision = "float32",
    workers: Annotated[int, typer.Option(min=1, help="Images worked on at once.")] = Limits.workers,
    queue: Annotated[int, typer.Option(min=0, help="Requests that may wait.")] = Limits.queue,
    max_bytes: Annotated[
        int, typer.Option(min=1, help="Larger requests are refused.")
    ] = Limits.max_bytes,
    max_pixels: options.MaxPixels = MAX_PIXELS,
    bit_depth: options.BitDepth = None,
) -> None:
    """Answer POST /detect over HTTP, until SIGTERM or Ctrl-C."""
    with needs_extra("serve"):
        from ..serving.app import create_app
        from ..serving.server import run_server

    detector = Detector(
        model,
        threshold=threshold,
        provider=provider,
        device=device,
        threads=threads,
        precision=precision,
        preprocessing=options.read_preprocessing(preprocessing),
        class_names=labels,
        decode=options.import_decoder(decode),
        max_pixels=max_pixels,
        bit_depth=bit_depth,
    )
    run_server(create_app(detector, Limits(workers, queue, max_bytes)), host, port)


def plot(
    model: options.Model,
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="The picture to run it on.")],
    out: Annotated[Path, typer.Option(help="A PNG, SVG or PDF file.")] = Path("sampling.png"),
    points: Annotated[
        list[str] | None, typer.Option("--point", help="X,Y in the image. May be repeated.")
    ] = None,
    detection: Annotated[
        int, typer.Option(min=0, help="Whose bins or query to draw: 0 is the best.")
    ] = 0,
    layer: Annotated[int, typer.Option(help="The convolution to start from, by its index.")] = -1,
    depth: Annotated[int, typer.Option(help="Layers to trace back through.")] = 3,
    offset_group: Annotated[
        int, typer.Option(help="Whose offsets to draw, where a layer has several groups.")
    ] = 0,
    preprocessing: options.PreprocessingFile = None,
    bit_depth: options.BitDepth = None,
) -> None:
    """Draw where the deformable layers sample a picture, beside where plain ones would."""
    with draft_of(out, [model, image, preprocessing], model) as draft:
        figure = plotting.plot(
            model,
            image,
            [_point(text) for text in points] if points else None,
            detection=detection,
            layer=layer,
            depth=depth,
            offset_group=offset_group,
            preprocessing=options.read_preprocessing(preprocessing),
            bit_depth=bit_depth,
        )
        figure.savefig(draft, format=out.suffix[1:] or "png")
    typer.echo(f"Wrote {out}")


def _point(text: str) -> tuple[float, float]:
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        raise ValueError(f"--point is {text!r}, expected X,Y such as 120,80") from None
    return x, y
