"""Opening ONNX Runtime sessions with the plugin."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import _kernels
from .graph import rewrite, use_plugin_nodes, use_standard_nodes
from .model_files import ModelSource, embed_external_data, read_model

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

Provider = str | tuple[str, Mapping[str, Any]]

_LIBRARY_NAMES = {"darwin": "libortdeform.dylib", "win32": "ortdeform.dll"}
# Azure's provider runs no operator itself, yet it leads `get_available_providers()`.
_PASSIVE_PROVIDERS = {"AzureExecutionProvider"}

logger = logging.getLogger("ortdeform")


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


def session(
    model: ModelSource,
    sess_options: SessionOptions | None = None,
    providers: Sequence[Provider] | None = None,
    provider_options: Sequence[Mapping[str, Any]] | None = None,
    **kwargs: Any,
) -> InferenceSession:
    """Optimize `model`, register the plugin, and open an ordinary `InferenceSession`.

    `model` is a path, bytes or a `ModelProto`, and is not changed. The other arguments are
    `InferenceSession`'s, and `sess_options` can be used again. A provider that cannot be used is
    an error, where ONNX Runtime would fall back to the CPU.
    """
    onnxruntime = import_onnxruntime()
    if isinstance(providers, str):
        raise TypeError(f"providers is a string, expected a list such as [{providers!r}]")
    names = [entry if isinstance(entry, str) else entry[0] for entry in providers or ()]
    _expect_providers(names, onnxruntime.get_available_providers(), "is not in this ONNX Runtime")

    options = sess_options or onnxruntime.SessionOptions()
    options.register_custom_ops_library(library_path())
    kwargs.setdefault("enable_fallback", False)
    opened = onnxruntime.InferenceSession(
        _prepare(model, names), options, providers, provider_options, **kwargs
    )
    _expect_providers(names, opened.get_providers(), "did not start (see ONNX Runtime's log)")
    return opened


def _expect_providers(wanted: Sequence[str], present: Sequence[str], problem: str) -> None:
    for name in wanted:
        if name not in present:
            raise ValueError(f"{name} {problem}. The usable providers are {', '.join(present)}.")


def _prepare(source: ModelSource, providers: Sequence[str]) -> str | bytes:
    """What to open: the user's own file or bytes where no node has to change."""
    model = read_model(source)
    leading = next((name for name in providers if name not in _PASSIVE_PROVIDERS), None)
    if leading in (None, "CPUExecutionProvider"):
        rewritten = rewrite(model, use_plugin_nodes)
    else:
        logger.warning(
            "This build has no kernels for %s, which gets standard DeformConv nodes instead. "
            "Deformable pooling, and DeformConv below opset 19, run on the CPU.",
            leading,
        )
        rewritten = rewrite(model, use_standard_nodes)

    if rewritten is not None:
        embed_external_data(rewritten, source)
        return bytes(rewritten.SerializeToString())
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return source if isinstance(source, bytes) else model.SerializeToString()
