"""Opening ONNX Runtime sessions with the plugin."""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .graph import Rule, for_other_providers, for_plugin, rewrite
from .library import import_onnxruntime, library_path
from .model_files import ModelSource, is_too_large, load_model, save_model, to_proto
from .providers import Provider, ProviderRequest

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions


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
    rule = for_plugin if request.has_plugin_kernels() else for_other_providers

    options = sess_options or onnxruntime.SessionOptions()
    options.register_custom_ops_library(library_path())
    kwargs.setdefault("enable_fallback", False)
    opened = open_rewritten(model, rule, options, providers, provider_options, **kwargs)
    request.expect_started(opened.get_providers())
    return opened


def open_rewritten(source: ModelSource, rule: Rule, *args: Any, **kwargs: Any) -> InferenceSession:
    """Open what `rule` makes of the model. The other arguments are `InferenceSession`'s."""
    open_session = import_onnxruntime().InferenceSession
    model = load_model(source)
    report = rewrite(model, rule)
    report.warn_if_plugin_is_needed()
    if not report.has_changes and isinstance(source, str | os.PathLike | bytes):
        return open_session(source, *args, **kwargs)
    if not is_too_large(model):
        return open_session(to_proto(model).SerializeToString(), *args, **kwargs)

    # Only a file can hold this much. A session reads its file again when its providers change.
    folder = tempfile.TemporaryDirectory(prefix="ortdeform-")
    path = Path(folder.name) / "model.onnx"
    save_model(model, path, data_name="model.data")
    opened = open_session(path, *args, **kwargs)
    weakref.finalize(opened, folder.cleanup)
    return opened
