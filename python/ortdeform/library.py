"""Finding the plugin, and the packages that only an extra installs."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from . import _kernels

_LIBRARY_NAMES = {"darwin": "libortdeform.dylib", "win32": "ortdeform.dll"}


def library_path() -> str:
    """The plugin's path, for `SessionOptions.register_custom_ops_library` or any other host."""
    name = _LIBRARY_NAMES.get(sys.platform, "libortdeform.so")
    return str(Path(_kernels.__file__).with_name(name))


def is_runtime_error(error: BaseException) -> bool:
    """ONNX Runtime's own exceptions have no common base."""
    return type(error).__module__.startswith("onnxruntime")


def is_out_of_memory(error: BaseException) -> bool:
    """ONNX Runtime and its kernels have no type of exception for that."""
    signs = (
        "bad_alloc",
        "Failed to allocate memory",
        "out of memory",
        "smaller than requested bytes",
    )
    return is_runtime_error(error) and any(sign in str(error) for sign in signs)


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of what only that extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed. Install ortdeform with its `{extra}` extra "
            f"(ortdeform[{extra}]).",
            name=error.name,
        ) from error


def import_onnxruntime() -> ModuleType:
    try:
        import onnxruntime
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            "ONNX Runtime is not installed. Install ortdeform with its `cpu` extra "
            "(ortdeform[cpu]) or its `gpu` extra (ortdeform[gpu]), but not with both.",
            name="onnxruntime",
        ) from error
    module: ModuleType = onnxruntime
    return module


def quiet_options(threads: int = 0) -> Any:
    options = import_onnxruntime().SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Each failure also comes as an exception.
    return options
