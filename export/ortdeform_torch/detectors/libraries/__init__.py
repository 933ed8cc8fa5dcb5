"""Telling which library a model comes from. Each is imported only if it is that one."""

import contextlib
import os
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ortdeform.storage.drafts import FilePath

from ...exporting.errors import ExportError
from ...intrusions import quiet
from ..checkpoints import Checkpoint
from ..library import LibraryDetector
from .detectron2 import Detectron2Detector
from .mmdetection import MMDetectionDetector
from .torchvision import TorchvisionDetector
from .transformers import TransformersDetector

_BY_PACKAGE: dict[str, Any] = {
    "mmdet": MMDetectionDetector,
    "detectron2": Detectron2Detector,
    "transformers": TransformersDetector,
    "torchvision": TorchvisionDetector,
}


def open_detector(model: Any, checkpoint: FilePath | None, config: Any) -> LibraryDetector:
    if isinstance(model, str | os.PathLike):
        if config is not None:
            raise ValueError("config is only for a model in memory")
        return _load(os.fspath(model), checkpoint)
    if checkpoint is not None:
        raise ValueError("checkpoint is only for a config file: a model in memory has its weights")
    model = getattr(model, "_orig_mod", model)  # Looks through torch.compile.
    for base in type(model).__mro__:
        if kind := _BY_PACKAGE.get(base.__module__.partition(".")[0]):
            with quiet():
                detector: LibraryDetector = kind.from_model(model, config)
            return detector
    raise ExportError(
        f"{type(model).__name__} is not a detector of {', '.join(_BY_PACKAGE)}. Use `export` for it"
    )


def _load(source: str, checkpoint: FilePath | None) -> LibraryDetector:
    path = Path(source)
    if path.is_dir() or path.suffix not in (".py", ".yaml", ".yml"):
        if path.is_file() or checkpoint is not None:
            raise ExportError(
                f"{source} is not a config (.py or .yaml). Give a config with its --checkpoint, or "
                "a Transformers model's name or folder alone"
            )
        with _loading(source, TransformersDetector.library):
            return TransformersDetector.load(source)

    kind = _reader_of(path)
    if checkpoint is None:  # A config names the weights that its training began with.
        raise ExportError(f"{source} is a config, and holds no weights. Give its --checkpoint")
    weights = Checkpoint(Path(checkpoint))
    with _loading(source, kind.library):
        return kind.load(path, weights)


def _reader_of(config: Path) -> type[MMDetectionDetector | Detectron2Detector]:
    """Both have configs in Python. detectron2's import their parts, where mmengine's name them."""
    text = config.read_bytes()
    is_lazy = re.search(rb"^(from \.|(from|import) detectron2)", text, re.MULTILINE)
    return Detectron2Detector if is_lazy or config.suffix != ".py" else MMDetectionDetector


@contextlib.contextmanager
def _loading(source: str, library: str) -> Iterator[None]:
    try:
        with quiet():
            yield
    except (ExportError, MemoryError):
        raise
    except ModuleNotFoundError as error:
        raise ExportError(
            f"{source} is read by {library}, which needs {error.name}, and that is not installed. "
            "Export in the environment where the model was trained"
        ) from error
    except Exception as error:  # A config may be a program, and raise anything.
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 400)
        raise ExportError(f"{library} cannot load {source}: {cause}") from error
