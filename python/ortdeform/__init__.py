"""Deformable convolution and deformable RoI pooling for ONNX Runtime."""

from importlib.metadata import version

from .detection.detections import Detections
from .detection.detector import Detector
from .detection.errors import ImageError
from .detection.preprocessing import Preprocessing
from .graph.optimizing import optimize, optimize_file
from .library import library_path
from .plotting import plot
from .runtime.about import Info, info
from .runtime.sessions import session

__version__ = version("ortdeform")
__all__ = [
    "Detections",
    "Detector",
    "ImageError",
    "Info",
    "Preprocessing",
    "info",
    "library_path",
    "optimize",
    "optimize_file",
    "plot",
    "session",
]
