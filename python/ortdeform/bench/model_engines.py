"""One model, ready to run in each precision and on each peer that can run it."""

import contextlib
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .. import _kernels
from ..detection.outputs import Outputs
from ..graph import for_other_runtimes, rewrite
from ..graph.optimizing import optimize_file
from ..library import import_onnxruntime
from ..operators import Precision
from ..runtime.providers import Provider
from ..runtime.sessions import open_rewritten, session
from ..storage.models import is_too_large, load_model, save_model
from .engines import OPENVINO, OURS, STOCK, openvino_request
from .feeds import Feed
from .timing import timing_options

ModelEngine = Callable[[], Outputs]


def session_engine(opened: Any, feed: Feed) -> ModelEngine:
    names = [entry.name for entry in opened.get_outputs()]
    return lambda: dict(zip(names, opened.run(None, feed), strict=True))


def lower_precisions(path: Path, feed: Feed, threads: int, folder: Path) -> dict[str, ModelEngine]:
    """Those that apply to this model and this processor."""
    report = optimize_file(path, in_int8 := folder / "int8.onnx", precision="int8")
    has_int8, has_int16 = any(n.detail == "to int8" for n in report), _kernels.gains_from_int16()
    choices: list[tuple[str, Path, Precision, bool]] = [
        ("int16", path, "int16", has_int16),
        ("int8", in_int8, "float32", has_int8),
        ("int8 and int16", in_int8, "int16", has_int8 and has_int16),
    ]
    return {
        f"{OURS}, {name}": session_engine(
            session(file, timing_options(threads), precision=precision), feed
        )
        for name, file, precision, applies in choices
        if applies
    }


def stock_runtime(
    path: Path, feed: Feed, providers: Sequence[Provider], threads: int
) -> dict[str, ModelEngine | None]:
    errors = import_onnxruntime().capi.onnxruntime_pybind11_state
    try:
        opened = open_rewritten(path, for_other_runtimes(), timing_options(threads), providers)
    except (errors.Fail, errors.NotImplemented):  # It has no kernel for one of the nodes.
        return {STOCK: None}
    return {STOCK: session_engine(opened, feed)}


def openvino(path: Path, feed: Feed, threads: int, folder: Path) -> dict[str, ModelEngine | None]:
    """Where it is installed. It is told the inputs' shapes, with which it is fastest."""
    if not find_spec("openvino"):
        return {}
    from openvino import Core

    rewrite(model := load_model(path), for_other_runtimes())
    names = [str(output.name) for output in model.graph.outputs]
    save_model(model, file := folder / "standard.onnx", "weights" if is_too_large(model) else None)
    for settings in ({}, {"SNIPPETS_MODE": "DISABLE"}):  # Its fusion of small nodes may fail.
        with contextlib.suppress(Exception):  # Its exceptions have no common base.
            read = Core().read_model(file)
            read.reshape({name: list(array.shape) for name, array in feed.items()})
            request = openvino_request(read, threads, **settings)
            request.infer(feed)
            break
    else:
        return {OPENVINO: None}

    def run() -> Outputs:
        results = request.infer(feed, share_inputs=True, share_outputs=True)
        return dict(zip(names, results.to_tuple(), strict=True))

    return {OPENVINO: run}
