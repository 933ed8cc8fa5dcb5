"""The plugin's operator domain."""

import onnx

DOMAIN = "ortdeform"
DOMAIN_VERSION = 1


def expect_known_version(model: onnx.ModelProto) -> None:
    for opset in model.opset_import:
        if opset.domain == DOMAIN and opset.version > DOMAIN_VERSION:
            raise ValueError(
                f"The model uses version {opset.version} of the {DOMAIN} operators, and this "
                f"release knows only version {DOMAIN_VERSION}. Upgrade ortdeform."
            )
