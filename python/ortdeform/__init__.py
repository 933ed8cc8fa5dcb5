"""Deformable convolution and deformable RoI pooling for ONNX Runtime."""

from importlib.metadata import version

from .about import Info, info
from .library import library_path
from .optimizing import optimize, optimize_file
from .runtime import session

__version__ = version("ortdeform")
__all__ = ["Info", "info", "library_path", "optimize", "optimize_file", "session"]
