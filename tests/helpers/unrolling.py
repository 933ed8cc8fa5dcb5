"""Files from the real deform-conv2d-onnx-exporter."""

import io
import warnings

import deform_conv2d_onnx_exporter as exporter
import onnx
import torch
from torch.onnx._internal.torchscript_exporter._type_utils import JitScalarType

exporter.JitScalarType = JitScalarType  # PyTorch has moved it.


def export_unrolled(module, x, opset=17, **variant):
    exporter.register_deform_conv2d_onnx_op(**variant)
    file = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module, (x,), file, opset_version=opset, dynamo=False, input_names=["x"]
            )
    finally:
        torch.onnx.unregister_custom_op_symbolic("torchvision::deform_conv2d", 12)
    return onnx.load_from_string(file.getvalue())
