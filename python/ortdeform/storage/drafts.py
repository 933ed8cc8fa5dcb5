"""The one way in which we write a file: whole or not at all, and at the cost of no other."""

import contextlib
import itertools
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from .external_data import data_locations
from .models import load_graph

FilePath = str | os.PathLike[str]

_LARGEST_BARE_GRAPH = 256_000_000  # A larger model holds its own weights.
# On Windows, a file from a private folder stays private after it is moved out.
_FOLDER_MODE = 0o777 if os.name == "nt" else 0o700


@contextlib.contextmanager
def draft_of(
    target: FilePath, inputs: Iterable[FilePath | None] = (), model: FilePath | None = None
) -> Iterator[Path]:
    """A path in an empty folder, whose file replaces `target` if all goes well.

    `target` may not be one of `inputs`, nor hold the weights of `model` or of a model beside it.
    A draft of a model may have its data beside it, under `unused_data_name(target)`.
    """
    path = expect_writable(target, inputs, model)
    # Beside the target, so that the last step is a rename.
    folder = path.with_name(f".ortdeform-{secrets.token_hex(6)}")
    try:
        folder.mkdir(_FOLDER_MODE)
    except OSError as error:
        raise OSError(f"Cannot write {target}: {error.strerror}") from error
    try:
        yield (draft := folder / path.name)
        _publish(draft, path, Path(target))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def expect_writable(
    target: FilePath, inputs: Iterable[FilePath | None] = (), model: FilePath | None = None
) -> Path:
    """The file that `draft_of` would write, after any links."""
    path = Path(target).resolve()
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise ValueError(f"Cannot write {target}: expected a file's name in a folder that exists")
    if not path.exists():
        return path
    if _is_among(path, map(Path, filter(None, inputs))):
        raise ValueError(f"Cannot write {target}: that would overwrite an input")
    for reader in itertools.chain([Path(model)] if model else [], _models_naming(Path(target))):
        if _is_among(path, _data_files(reader)):
            raise ValueError(f"Cannot write {target}: it holds the weights of {reader}")
    return path


def unused_data_name(target: FilePath) -> str:
    """Two files cannot be replaced as one, and another model may read the old data: it stays."""
    given = Path(target)
    numbers = itertools.chain([""], (f".{number}" for number in itertools.count(1)))
    return next(
        name
        for name in (f"{given.name}{number}.data" for number in numbers)
        if not any(os.path.lexists(file.with_name(name)) for file in (given, given.resolve()))
    )


def _is_among(path: Path, others: Iterable[Path]) -> bool:
    return any(other.exists() and other.samefile(path) for other in others)


def _models_naming(file: Path) -> Iterator[Path]:
    """Searching for the name spares parsing each model in the folder."""
    for place in {file.absolute(), file.resolve()}:
        for model in place.parent.glob("*.onnx*"):
            with contextlib.suppress(OSError):  # It may be another user's, or be going away.
                is_candidate = model.is_file() and model.stat().st_size < _LARGEST_BARE_GRAPH
                if is_candidate and os.fsencode(place.name) in model.read_bytes():
                    yield model


def _data_files(model: Path) -> list[Path]:
    try:
        return [model.parent / location for location in data_locations(load_graph(model))]
    except (OSError, ValueError):  # It is no model, and whoever needs it to be one says so.
        return []


def _publish(draft: Path, path: Path, given: Path) -> None:
    data = [file for file in draft.parent.iterdir() if file != draft]
    for file in (*data, draft):
        with file.open("r+b") as written:  # Windows flushes only what is open for writing.
            os.fsync(written.fileno())
    if path.exists() and os.name == "posix":
        _inherit_access(draft, [path])
        for file in data:
            _inherit_access(file, [path, *filter(Path.exists, _data_files(given))])

    with contextlib.ExitStack() as undo:
        for file in data:
            (place := path.with_name(file.name)).touch(exist_ok=False)
            undo.callback(place.unlink)
            file.replace(place)
            if not given.parent.samefile(path.parent):  # A reader of a link looks beside the link.
                (link := given.with_name(file.name)).symlink_to(place)
                undo.callback(link.unlink)
        draft.replace(path)
        undo.pop_all()


def _inherit_access(file: Path, predecessors: list[Path]) -> None:
    """The first one's owner, and the rights that all of them gave."""
    first, mode = predecessors[0].stat(), 0o7777
    for user, group in ((-1, first.st_gid), (first.st_uid, -1)):
        with contextlib.suppress(OSError):  # Only root may give a file away.
            os.chown(file, user, group)
    for predecessor in predecessors:
        mode &= stat.S_IMODE(predecessor.stat().st_mode)
    file.chmod(mode)
