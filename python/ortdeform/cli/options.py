"""The options that several commands share."""

import json
import pkgutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from numpy.typing import ArrayLike

from .. import operators
from ..detection.outputs import Decoder, Outputs
from ..detection.preprocessing import Preprocessing

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.")]
Provider = Annotated[str, typer.Option(help="cpu, cuda, or ONNX Runtime's name for a provider.")]
Device = Annotated[int, typer.Option(min=0, help="The GPU's number.")]
Threads = Annotated[
    int | None,
    typer.Option(min=1, max=1024, help="The model's threads. By default, one for each core."),
]
Precision = Annotated[
    operators.Precision,
    typer.Option(help="On the CPU, int16 is up to twice as fast and close. int8 is coarser."),
]
Labels = Annotated[Path | None, typer.Option(help="Class names, one on each line, from label 0.")]
MaxPixels = Annotated[int, typer.Option(min=1, help="Larger images are refused.")]
BitDepth = Annotated[
    int | None,
    typer.Option(min=8, max=16, help="The bits in use, for 16-bit pictures that do not say."),
]
PreprocessingFile = Annotated[
    Path | None, typer.Option(help="A JSON file, for a model that does not say what it needs.")
]
Decode = Annotated[
    str | None,
    typer.Option(metavar="MODULE:FUNCTION", help="Your function from the outputs to detections."),
]


def allow_imports_from_here() -> None:
    """The working folder comes last, so that it hides no installed module."""
    sys.path.append(str(Path.cwd()))


def import_decoder(name: str | None) -> Decoder | None:
    if name is None:
        return None
    allow_imports_from_here()
    try:
        decode: Decoder = pkgutil.resolve_name(name)
    except Exception as error:
        raise ValueError(f"--decode {name}: {type(error).__name__}: {error}") from error
    if not callable(decode):
        raise ValueError(f"--decode {name} is no function, expected MODULE:FUNCTION")

    def naming_its_errors(outputs: Outputs, size: tuple[int, int]) -> Sequence[ArrayLike]:
        try:
            return decode(outputs, size)
        except Exception as error:
            raise ValueError(f"--decode {name} raised {type(error).__name__}: {error}") from error

    return naming_its_errors


def read_preprocessing(path: Path | None) -> Preprocessing | None:
    try:
        return Preprocessing.from_json(json.loads(path.read_bytes())) if path else None
    except (RecursionError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None
