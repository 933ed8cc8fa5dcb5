"""Whether a `SessionOptions` brings weights of its own. They cannot be listed, so it is tried."""

import contextlib
import tempfile
import threading
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..library import import_onnxruntime
from .providers import CPU

_MARK = np.array([0x5EED], np.int64)
_WITHOUT_TRACES = {
    "enable_profiling": False,
    "log_severity_level": 4,
    "optimized_model_filepath": "",
}
_lock = threading.Lock()


def supplies_weights(options: Any, names: Collection[str]) -> bool:
    """A model of marks under those names runs as it is, unless the options stand in for one."""
    if not names:
        return False
    graph = helper.make_graph(
        [],
        "marks",
        [],
        [helper.make_tensor_value_info(name, onnx.TensorProto.INT64, [1]) for name in names],
        [numpy_helper.from_array(_MARK, name) for name in names],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    try:
        with tempfile.TemporaryDirectory(prefix="ortdeform-") as folder, _leaving_no_trace(options):
            path = Path(folder) / "marks.onnx"
            onnx.save(model, path, save_as_external_data=True, size_threshold=0)
            return not _gives_marks(path, options)
    except Exception:  # What they bring does not fit a mark. Whatever else failed, True is safe.
        return True


def _gives_marks(path: Path, options: Any) -> bool:
    """The session ends with the call, since Windows cannot delete a file that it has mapped."""
    marks = import_onnxruntime().InferenceSession(path, options, [CPU], enable_fallback=0)
    return all(np.array_equal(mark, _MARK) for mark in marks.run(None, {}))


@contextlib.contextmanager
def _leaving_no_trace(options: Any) -> Iterator[None]:
    with _lock, contextlib.ExitStack() as restore:
        if getattr(options, "has_providers", bool)():  # It would warn that the CPU replaces them.
            restore.enter_context(warnings.catch_warnings(action="ignore"))
        for name, value in _WITHOUT_TRACES.items():
            restore.callback(setattr, options, name, getattr(options, name))
            setattr(options, name, value)
        yield
