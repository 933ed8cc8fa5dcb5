"""archive_library.py WHEEL: beside it, a zip of its plugin and licences, for C++ and Triton."""

import sys
import zipfile
from pathlib import Path, PurePosixPath

LIBRARIES = {"libortdeform.so", "libortdeform.dylib", "ortdeform.dll"}


def archive_library(wheel: Path) -> None:
    _, version, *_, platform = wheel.stem.split("-")
    stem = f"ortdeform-library-{version}-{platform.rpartition('.')[2]}"
    with (
        zipfile.ZipFile(wheel) as source,
        zipfile.ZipFile(wheel.with_name(f"{stem}.zip"), "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for entry in source.infolist():
            inside = PurePosixPath(*entry.filename.split("/")[1:])
            if not entry.is_dir() and (
                inside.name in LIBRARIES or inside.is_relative_to("licenses")
            ):
                archive.writestr(f"{stem}/{inside}", source.read(entry))


if __name__ == "__main__":
    archive_library(Path(sys.argv[1]))
