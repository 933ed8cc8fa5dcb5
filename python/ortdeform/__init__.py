"""Deformable convolution and deformable RoI pooling for ONNX Runtime."""

from importlib.metadata import version

from .about import Info, info
from .graph import optimize
from .runtime import library_path, session

__version__ = version("ortdeform")
__all__ = ["Info", "info", "library_path", "optimize", "session"]
