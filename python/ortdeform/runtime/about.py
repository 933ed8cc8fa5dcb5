"""What was built, and what this machine can use."""

from dataclasses import dataclass
from importlib.metadata import version

from .. import _kernels
from ..library import import_onnxruntime, library_path
from .providers import cuda_problem


@dataclass(frozen=True)
class Info:
    version: str
    library: str
    instruction_set: str
    """The one that a new session will use."""
    instruction_sets: tuple[str, ...]
    """All that this processor can run, the fastest first."""
    cuda_architectures: tuple[str, ...]
    """Those that the CUDA kernels were compiled for, as CMake names them. Empty without CUDA."""
    cuda_problem: str | None
    """Why the CUDA provider cannot run our kernels here, or None if it can."""
    onnxruntime: str | None
    """Its version, or None if it is not installed."""
    providers: tuple[str, ...]
    """Those that ONNX Runtime lists."""


def info(device: int = 0) -> Info:
    """Describe this installation, and that GPU. This works without ONNX Runtime."""
    try:
        onnxruntime = import_onnxruntime()
    except ModuleNotFoundError:
        onnxruntime = None
    return Info(
        version=version("ortdeform"),
        library=library_path(),
        instruction_set=_kernels.chosen_instruction_set(),
        instruction_sets=tuple(_kernels.instruction_sets()),
        cuda_architectures=tuple(_kernels.cuda_architectures.split()),
        cuda_problem=cuda_problem(onnxruntime, device),
        onnxruntime=onnxruntime.__version__ if onnxruntime else None,
        providers=tuple(onnxruntime.get_available_providers()) if onnxruntime else (),
    )
