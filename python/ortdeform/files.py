"""Writing a file whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

FilePath = str | os.PathLike[str]


def file_to_write(target: FilePath, inputs: Iterable[Path] = ()) -> Path:
    """Refuses a folder, a device and any of `inputs`."""
    path = Path(target).resolve()
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise ValueError(f"Cannot write {target}: expected a file's name in a folder that exists")
    if path.exists() and any(source.exists() and source.samefile(path) for source in inputs):
        raise ValueError(f"Cannot write {target}: that would overwrite an input")
    return path


@contextlib.contextmanager
def draft_of(target: FilePath, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A path in an empty folder, whose file replaces `target` if all goes well."""
    path = file_to_write(target, inputs)
    try:  # Beside the target, so that the last step is a rename.
        folder = tempfile.TemporaryDirectory(prefix=".ortdeform-", dir=path.parent)
    except OSError as error:
        raise OSError(f"Cannot write {target}: {error.strerror}") from error
    with folder:
        draft = Path(folder.name) / path.name
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
