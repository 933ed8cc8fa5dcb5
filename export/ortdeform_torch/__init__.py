"""Deformable layers for PyTorch, and their export to ONNX for the ortdeform plugin."""

from importlib.util import find_spec

if not (find_spec("torch") and find_spec("torchvision")):
    raise ModuleNotFoundError(
        "PyTorch or torchvision is not installed. Install ortdeform with its `torch` extra "
        "(ortdeform[torch])."
    )

from .conversion import (
    deformify,
    deformify_pooling,
    offset_parameters,
    parameter_groups,
    with_mask_scale,
)
from .detectors import DetectorReport, export_detector
from .exporting import ExportError, ExportReport, ParityError, export
from .layers import DeformConv2d, DeformPSRoIPool, DeformRoIPool
from .multi_scale import MultiScaleDeformRoIPool
from .operators.deform_attention import deform_attention
from .operators.deform_conv import deform_conv2d
from .operators.deform_conv_v3 import deform_conv_v3
from .operators.deform_psroi_pool import deform_psroi_pool
from .operators.deform_roi_pool import deform_roi_pool

__all__ = [
    "DeformConv2d",
    "DeformPSRoIPool",
    "DeformRoIPool",
    "DetectorReport",
    "ExportError",
    "ExportReport",
    "MultiScaleDeformRoIPool",
    "ParityError",
    "deform_attention",
    "deform_conv2d",
    "deform_conv_v3",
    "deform_psroi_pool",
    "deform_roi_pool",
    "deformify",
    "deformify_pooling",
    "export",
    "export_detector",
    "offset_parameters",
    "parameter_groups",
    "with_mask_scale",
]
