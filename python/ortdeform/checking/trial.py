"""Running cases through one session, with the real adapter, and judging what comes out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ..graph.helpers.single_node import single_node_model
from ..library import import_onnxruntime, library_path, quiet_options
from ..runtime.providers import CPU, Provider
from .cases import Case

Results = list[NDArray[Any]]


def model_of(cases: Sequence[Case]) -> onnx.ModelProto:
    """A node for each, side by side. Their tensors' names start with their numbers."""
    models = [
        single_node_model(case.op_type, case.inputs, case.attributes, constants=case.constants)
        for case in cases
    ]
    whole = onnx.helper.make_model(
        onnx.helper.make_graph([], "check", [], []), opset_imports=models[0].opset_import
    )
    whole.ir_version = models[0].ir_version
    for number, model in enumerate(models):
        whole.graph.MergeFrom(onnx.compose.add_prefix_graph(model.graph, f"{number}/"))
    return whole


class Trial:
    """The cases on one provider, and on no other. Without a provider, `model` gets no plugin."""

    def __init__(
        self, cases: Sequence[Case], provider: Provider | None, model: onnx.ModelProto | None = None
    ) -> None:
        options = quiet_options(threads=2)
        if provider is not None:
            options.register_custom_ops_library(library_path())
        if provider not in (None, CPU):
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        self._session = import_onnxruntime().InferenceSession(
            (model or model_of(cases)).SerializeToString(),
            options,
            [provider or CPU],
            enable_fallback=False,
        )
        self._feed = {
            f"{number}/{name}": array
            for number, case in enumerate(cases)
            for name, array in case.inputs.items()
            if array is not None and name not in case.constants
        }

    def run(self) -> Results:
        return list(self._session.run(None, self._feed))


def error_of(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest difference, as a share of the largest value. NaN counts as infinite."""
    if actual.shape != expected.shape:
        return np.inf
    differences = np.abs(actual.astype(np.float64) - expected)
    return float(
        np.nan_to_num(differences, nan=np.inf, posinf=np.inf).max() / np.abs(expected).max()
    )


def limit_for(case: Case, may_use_tf32: bool) -> float:
    if case.attributes.get("int8"):
        return 0.1
    is_half = any(x is not None and x.dtype == np.float16 for x in case.inputs.values())
    is_tf32 = may_use_tf32 and case.op_type == "DeformConv"
    return 5e-3 if is_half or is_tf32 or case.attributes.get("int16") else 1e-4
