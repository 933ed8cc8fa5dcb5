"""Finding the plugin, and ONNX Runtime to load it."""

import sys
from pathlib import Path
from types import ModuleType

from . import _kernels

_LIBRARY_NAMES = {"darwin": "libortdeform.dylib", "win32": "ortdeform.dll"}


def library_path() -> str:
    """The plugin's path, for `SessionOptions.register_custom_ops_library` or any other host."""
    name = _LIBRARY_NAMES.get(sys.platform, "libortdeform.so")
    return str(Path(_kernels.__file__).with_name(name))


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
