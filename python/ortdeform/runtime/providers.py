"""Which of ONNX Runtime's providers the plugin has kernels for, and whether they can run."""

import contextlib
import logging
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from .. import _kernels
from ..graph.helpers.single_node import single_node_model

Provider = str | tuple[str, Mapping[str, Any]]

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
# Azure's provider runs no operator itself, yet it leads `get_available_providers()`.
_PASSIVE_PROVIDERS = {"AzureExecutionProvider"}

logger = logging.getLogger("ortdeform")
_started_devices: set[int] = set()


def providers_for(name: str, device: int) -> list[Provider]:
    """`name` is `cpu`, `cuda`, or ONNX Runtime's own name for a provider."""
    provider = {"cpu": CPU, "cuda": CUDA}.get(name.lower(), name)
    if provider == CPU and device != 0:
        raise ValueError(f"device is {device}, but the provider is the CPU: choose 'cuda'")
    return [CPU] if provider == CPU else [(provider, {"device_id": device}), CPU]


def cuda_problem(onnxruntime: ModuleType | None, device: int = 0) -> str | None:
    """Why the CUDA provider cannot run our kernels, or None if it can."""
    if onnxruntime is None or CUDA not in onnxruntime.get_available_providers():
        return "ONNX Runtime has no CUDA provider (the `gpu` extra, in place of `cpu`, has one)"
    return (
        _missing_cuda_kernels(onnxruntime)
        or _kernels.cuda_problem(device)
        or _why_it_does_not_start(onnxruntime, device)
    )


def _why_it_does_not_start(onnxruntime: ModuleType, device: int) -> str | None:
    """It is listed even without its libraries, and a session then quietly leaves it out."""
    if device in _started_devices:
        return None
    _load_cuda_libraries(onnxruntime)
    model = single_node_model("Relu", {"X": np.zeros(1, np.float32)}, {}, domain="")
    options, providers = onnxruntime.SessionOptions(), [(CUDA, {"device_id": device})]
    options.intra_op_num_threads = 1
    try:
        opened = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers, enable_fallback=False
        )
        cause = None if CUDA in opened.get_providers() else "see ONNX Runtime's log"
    except Exception as error:  # ONNX Runtime's exceptions have no common base.
        cause = " ".join(str(error).split())
    if cause is None:
        _started_devices.add(device)
        return None
    return (
        f"the provider did not start ({cause}). It needs the libraries of the `gpu` extra, and "
        "driver 580 or later for CUDA 13, or 525 for CUDA 12"
    )


def _load_cuda_libraries(onnxruntime: ModuleType) -> None:
    """Those that pip installs are on no search path. Before 1.21, it has no function for that."""
    if hasattr(onnxruntime, "preload_dlls"):
        with contextlib.redirect_stdout(sys.stderr):  # It prints its complaints.
            onnxruntime.preload_dlls()


def _missing_cuda_kernels(onnxruntime: ModuleType) -> str | None:
    if not _kernels.cuda_architectures:
        return "ortdeform was built without CUDA"
    if onnxruntime.__version__.startswith("1.17."):
        return "the CUDA kernels need ONNX Runtime 1.18 or later"
    return None


class ProviderRequest:
    """The providers that a session was asked for. One that cannot run is refused."""

    def __init__(
        self,
        onnxruntime: ModuleType,
        providers: Sequence[Provider] | None,
        provider_options: Sequence[Mapping[str, Any]] | None,
    ) -> None:
        if isinstance(providers, str):
            raise TypeError(f"providers is a string, expected a list such as [{providers!r}]")
        self._options = dict((e, {}) if isinstance(e, str) else e for e in providers or ())
        self._options.update(zip(list(self._options), provider_options or (), strict=False))
        self.leading = next((name for name in self._options if name not in _PASSIVE_PROVIDERS), CPU)
        self._has_cuda_kernels = _missing_cuda_kernels(onnxruntime) is None

        available = onnxruntime.get_available_providers()
        self.runs_cuda_kernels = CUDA in self._options and self._has_cuda_kernels
        self.device = int(self._options.get(CUDA, {}).get("device_id", 0))
        self.use_tf32 = str(self._options.get(CUDA, {}).get("use_tf32")).lower() not in (
            "0",
            "false",
        )
        if self.runs_cuda_kernels or (CUDA in self._options and CUDA not in available):
            if problem := cuda_problem(onnxruntime, self.device):
                raise ValueError(f"{CUDA} cannot be used: {problem}.")
        elif CUDA in self._options:
            _load_cuda_libraries(onnxruntime)
        self._expect_among(available, "is not in this ONNX Runtime")

    def has_plugin_kernels(self) -> bool:
        """Whether the leading provider has them. If not, that is logged."""
        if self.leading == CPU or (self.leading == CUDA and self._has_cuda_kernels):
            return True
        logger.warning(
            "This build has no kernels for %s, which gets standard DeformConv nodes instead, "
            "and standard attention. Deformable pooling goes to a later provider.",
            self.leading,
        )
        return False

    def expect_started(self, started: Sequence[str]) -> None:
        self._expect_among(started, "did not start (see ONNX Runtime's log)")

    def _expect_among(self, present: Sequence[str], problem: str) -> None:
        for name in self._options:
            if name not in present:
                raise ValueError(
                    f"{name} {problem}. The usable providers are {', '.join(present)}."
                )
