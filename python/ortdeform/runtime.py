"""Opening ONNX Runtime sessions with the plugin."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import _kernels
from .graph import Rule, prepare_for_plugin, rewrite, use_standard_nodes
from .model_files import ModelSource, embed_external_data, read_model, to_bytes
from .providers import Provider, ProviderRequest

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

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
    request = ProviderRequest(onnxruntime, providers, provider_options)
    rule = prepare_for_plugin if request.has_plugin_kernels() else use_standard_nodes

    options = sess_options or onnxruntime.SessionOptions()
    options.register_custom_ops_library(library_path())
    kwargs.setdefault("enable_fallback", False)
    opened = onnxruntime.InferenceSession(
        rewritten_for_opening(model, rule), options, providers, provider_options, **kwargs
    )
    request.expect_started(opened.get_providers())
    return opened


def rewritten_for_opening(source: ModelSource, rule: Rule) -> str | bytes:
    """What to open: the user's own file or bytes where no node has to change."""
    model = read_model(source)
    rewritten = rewrite(model, source, rule)
    if rewritten is not None:
        embed_external_data(rewritten, source)
        return to_bytes(rewritten)
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return source if isinstance(source, bytes) else to_bytes(model)
