"""Opening ONNX Runtime sessions with the plugin."""

from __future__ import annotations

import ctypes
import os
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx
import onnx_ir as ir
from packaging.version import Version

from .. import _kernels
from ..checking.first_session import expect_right_kernels
from ..graph import (
    Pass,
    expect_precision,
    for_cpu,
    for_other_providers,
    for_plugin,
    rewrite,
    without_cpu_operators,
)
from ..graph.helpers.reading import is_ours
from ..library import import_onnxruntime, library_path
from ..operators import DOMAIN, OPERATORS, Precision
from ..storage.external_data import (
    CAN_DELETE_MAPPED_FILES,
    copy_data,
    initializers_of,
    is_readable,
    locate_data,
    tensors_of,
)
from ..storage.models import (
    ModelSource,
    NotEditableError,
    is_ort_format,
    is_too_large,
    load_graph,
    load_model,
    save_model,
    to_proto,
)
from .providers import CPU, Provider, ProviderRequest, logger
from .supplied_weights import supplies_weights

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

# From then on, that fused kernel takes four times as long as the Add and the norm apart.
_FIRST_SLOW_SKIP_LAYER_NORM = Version("1.30")


def session(
    model: ModelSource,
    sess_options: SessionOptions | None = None,
    providers: Sequence[Provider] | None = None,
    provider_options: Sequence[Mapping[str, Any]] | None = None,
    *,
    precision: Precision = "float32",
    **kwargs: Any,
) -> InferenceSession:
    """Optimize `model`, register the plugin, and open an ordinary `InferenceSession`.

    `model` is a path, bytes or a `ModelProto`, and is not changed. `precision` is as for
    `optimize`, and needs the CPU. The other arguments are `InferenceSession`'s, and `sess_options`
    can be used again. A provider that cannot be used is an error, where ONNX Runtime would fall
    back to the CPU. So is a CUDA kernel that fails the small trial before its first use.
    """
    expect_precision(precision)
    onnxruntime = import_onnxruntime()
    request = ProviderRequest(onnxruntime, providers, provider_options)
    if precision != "float32" and request.leading != CPU:
        raise ValueError(f"precision is {precision!r}, which only {CPU} has, not {request.leading}")
    has_plugin_kernels = request.has_plugin_kernels()
    options = sess_options or onnxruntime.SessionOptions()
    options.register_custom_ops_library(library_path())
    kwargs.setdefault("enable_fallback", False)
    if request.leading == CPU and Version(onnxruntime.__version__) >= _FIRST_SLOW_SKIP_LAYER_NORM:
        kwargs.setdefault("disabled_optimizers", {"SkipLayerNormFusion"})

    def open_session(form: ModelSource) -> InferenceSession:
        given = form.SerializeToString() if isinstance(form, onnx.ModelProto) else form
        # ONNX Runtime does not tell a plugin the size of its pool. A shared one's is not known.
        expect_threads = ctypes.CDLL(library_path()).OrtDeformExpectThreads
        if getattr(options, "use_per_session_threads", True):
            expect_threads(options.intra_op_num_threads or os.cpu_count() or 0)
        try:
            return onnxruntime.InferenceSession(
                given, options, providers, provider_options, **kwargs
            )
        finally:
            expect_threads(0)

    def check_kernels(known: ir.Model | None) -> None:
        if request.runs_cuda_kernels:
            op_types = OPERATORS if known is None else _our_op_types(known)
            expect_right_kernels(op_types, request.device, request.use_tf32)

    try:
        editable = load_graph(model)
        names = {str(value.name) for value in initializers_of(editable)}
        has_own_weights = sess_options is None or not supplies_weights(options, names)
        if has_own_weights and isinstance(model, str | os.PathLike):
            locate_data(editable, Path(model))
        if request.leading == CPU:
            passes = for_cpu(_worthwhile(precision), has_own_weights)
        elif has_plugin_kernels:
            passes = [without_cpu_operators, *for_plugin(may_fold_weights=has_own_weights)]
        else:
            passes = for_other_providers()
        changed = rewrite(editable, passes)
        check_kernels(editable)
        # A saved model would name the data file of `_open_once`.
        is_opened_once = precision != "float32" and not options.optimized_model_filepath
        is_opened_once &= CAN_DELETE_MAPPED_FILES
        if changed and is_opened_once and all(map(is_readable, tensors_of(editable))):
            opened = _open_once(editable, open_session)
        elif changed or (isinstance(model, onnx.ModelProto) and is_too_large(editable)):
            opened = _open_edited(editable, model, open_session)
        else:
            opened = open_session(model)
    except NotEditableError as obstacle:
        if precision != "float32":
            raise
        if not is_ort_format(model):  # That was converted before it was saved.
            logger.warning("%s. It is opened as it is.", obstacle)
        check_kernels(None)
        opened = open_session(model)
    request.expect_started(opened.get_providers())
    return opened


def _our_op_types(model: ir.Model) -> set[str]:
    bodies = (f.graph for f in model.functions.values() if f.domain != DOMAIN)
    nodes = (node for graph in (model.graph, *bodies) for node in graph.all_nodes())
    return {node.op_type for node in nodes if is_ours(node)}


def _worthwhile(precision: Precision) -> Precision:
    if precision == "int16" and not _kernels.gains_from_int16():
        logger.warning("This processor gains nothing from int16, so the model stays in float32.")
        return "float32"
    return precision


def open_rewritten(source: ModelSource, passes: Sequence[Pass], *args: Any) -> InferenceSession:
    """Open what the passes make of the model. The other arguments are `InferenceSession`'s."""
    model = load_model(source)
    rewrite(model, passes)
    return _open_edited(
        model, source, lambda form: import_onnxruntime().InferenceSession(form, *args)
    )


def _open_once(
    model: ir.Model, open_session: Callable[[Path], InferenceSession]
) -> InferenceSession:
    """Given bytes, a session keeps them beside its weights, in case its providers change. One in a
    lower precision has no other provider, so it gets a file that does not outlast its opening."""
    with tempfile.TemporaryDirectory(prefix="ortdeform-", ignore_cleanup_errors=True) as folder:
        save_model(model, path := Path(folder) / "ortdeform.onnx", "model.data")
        return open_session(path)


def _open_edited(
    model: ir.Model, source: ModelSource, open_session: Callable[[Path | bytes], InferenceSession]
) -> InferenceSession:
    has_unread_data = not all(map(is_readable, tensors_of(model)))
    needs_folder = isinstance(source, str | os.PathLike) if has_unread_data else is_too_large(model)
    if not needs_folder:
        return open_session(to_proto(model).SerializeToString())

    folder = tempfile.TemporaryDirectory(prefix="ortdeform-")
    path = Path(folder.name) / "ortdeform.onnx"
    if has_unread_data:
        assert isinstance(source, str | os.PathLike)
        copy_data(model, Path(source), path)
    save_model(model, path, None if has_unread_data else "model.data")
    opened = open_session(path)
    weakref.finalize(opened, folder.cleanup)  # It reads its file again when its providers change.
    if not CAN_DELETE_MAPPED_FILES:  # This runs before that, and lets the runtime's session go.
        weakref.finalize(opened, vars(opened).clear)
    return opened
