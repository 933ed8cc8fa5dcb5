"""Finding the pictures among the files and folders that a user names."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

ANNOTATED = ".boxes.jpg"
_SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg"),
    *(".png", ".tif", ".tiff", ".webp"),
}


@dataclass
class FoundImages:
    images: list[Path] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)
    """How many of each kind of thing."""

    def describe_the_rest(self) -> str:
        kinds = ", ".join(f"{count} {kind}" for kind, count in self.passed_over.most_common())
        return f", and passed over {self.passed_over.total()}: {kinds}" if kinds else ""


def find_images(paths: Sequence[Path]) -> FoundImages:
    found, searched = FoundImages(), set[Path]()
    for path in paths:
        found.images += _images_in(path, searched, found.passed_over) if path.is_dir() else [path]
    if not found.images:
        places = ", ".join(map(str, paths))
        raise ValueError(f"Found no images in {places}{found.describe_the_rest()}")
    # A picture that is a link counts by the link's name.
    found.images = list({path.parent.resolve() / path.name: path for path in found.images}.values())
    return found


def _images_in(root: Path, searched: set[Path], passed_over: Counter[str]) -> list[Path]:
    """Linked folders come last, so that a folder with two names is known by its own."""
    images, pending, above = [], deque([root]), root.resolve().parents
    while pending:
        folder = pending.popleft()
        if (real := folder.resolve()) in searched or real in above:
            passed_over.update(["linking back"] if folder.is_symlink() else [])
            continue
        searched.add(real)
        try:
            entries = sorted(folder.iterdir())
        except OSError:
            images.append(folder)  # Opening it fails too, and is reported like a bad file.
            continue
        for path in entries:
            if path.name.startswith("."):
                passed_over["hidden"] += 1
            elif path.is_dir():
                (pending.append if path.is_symlink() else pending.appendleft)(path)
            elif path.name.endswith(ANNOTATED):
                passed_over["annotated"] += 1
            elif path.suffix.lower() in _SUFFIXES and (path.is_file() or not path.exists()):
                images.append(path)  # A broken link is reported in its turn.
            else:
                passed_over["of other types" if path.exists() else "linking nowhere"] += 1
    return sorted(images)
