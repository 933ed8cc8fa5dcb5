"""The plugin's operator domain."""

import onnx_ir as ir

DOMAIN = "ortdeform"
DOMAIN_VERSION = 1
OP_TYPES = ("DeformConv", "DeformRoIPool", "DeformPSRoIPool")
KERNEL_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
FIRST_STANDARD_OPSET = 19  # It brought ONNX's own DeformConv.
_ANY_VERSION = 1000  # What ONNX Runtime writes for each plugin's domain when it saves a model.


def expect_known_version(model: ir.Model) -> None:
    version = model.opset_imports.get(DOMAIN, 0)
    if version > DOMAIN_VERSION and version != _ANY_VERSION:
        raise ValueError(
            f"The model uses version {version} of the {DOMAIN} operators, and this "
            f"release knows only version {DOMAIN_VERSION}. Upgrade ortdeform."
        )
