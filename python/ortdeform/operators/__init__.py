"""The plugin's operators: all that the Python side knows of each."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, Literal

import onnx
import onnx_ir as ir

from . import cpu_forms, sum_forms

Precision = Literal["float32", "int16", "int8"]

DOMAIN = "ortdeform"
DOMAIN_VERSION = 1
KERNEL_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
FIRST_STANDARD_OPSET = 19  # It brought ONNX's own DeformConv.
_ANY_VERSION = 1000  # What ONNX Runtime writes for each plugin's domain when it saves a model.


@dataclass(frozen=True)
class Operator:
    name: str
    inputs: tuple[str, ...]
    form: str | None = field(default=None, kw_only=True)
    """The text of its standard form, unless that is in a file of its name."""

    @functools.cached_property
    def standard_form(self) -> onnx.FunctionProto:
        file = resources.files(__package__) / f"{self.name}.onnxtxt"
        return onnx.parser.parse_function(self.form or file.read_text("utf-8"))


@dataclass(frozen=True)
class DeformableOperator(Operator):
    """One that every back end has, and that PyTorch exports."""

    output_shape: Callable[[Mapping[str, Any]], list[Any]]
    """From the inputs' shapes and the attributes, by name."""
    has_short_form: bool = False
    """Whether other providers do better with its standard form than with our CPU kernel."""


def _product(first: Any, second: Any) -> Any:
    return None if first is None or second is None else first * second


OPERATORS = {
    operator.name: operator
    for operator in (
        DeformableOperator(
            "DeformConv",
            ("X", "W", "offset", "B", "mask"),
            lambda of: [of["X"][0], of["W"][0], of["offset"][2], of["offset"][3]],
            has_short_form=True,
        ),
        DeformableOperator(
            "DeformRoIPool",
            ("X", "rois", "offset"),
            lambda of: [of["rois"][0], of["X"][1], of["pooled_height"], of["pooled_width"]],
        ),
        DeformableOperator(
            "DeformPSRoIPool",
            ("X", "rois", "offset"),
            lambda of: [of["rois"][0], of["output_dim"], of["pooled_size"], of["pooled_size"]],
        ),
        DeformableOperator(
            "DeformAttention",
            ("X", "shapes", "locations", "weights", "points", "origins", "scales", "padding"),
            lambda of: [of["X"][0], of["weights"][1], _product(of["X"][2], of["X"][3])],
            has_short_form=True,
            form=sum_forms.DEFORM_ATTENTION,
        ),
        DeformableOperator(
            "DeformConvV3",
            ("X", "offset", "mask"),
            lambda of: [of["X"][0], of["offset"][1], of["offset"][2], of["X"][3]],
            has_short_form=True,
            form=sum_forms.DEFORM_CONV_V3,
        ),
    )
}
POOLINGS = tuple(name for name, operator in OPERATORS.items() if "rois" in operator.inputs)
SAMPLE_SUMS = ("DeformAttention", "DeformConvV3")
# Only rewrites for the CPU make these.
CPU_OPERATORS = {
    operator.name: operator
    for operator in (
        Operator(
            "FusedDeformConv",
            ("X", "W", "offset", "B", "mask", "residual"),
            form=cpu_forms.FUSED_DEFORM_CONV,
        ),
        Operator("FusedConv", ("X", "W", "B", "residual"), form=cpu_forms.FUSED_CONV),
        Operator("Linear", ("X", "W", "B", "residual"), form=cpu_forms.LINEAR),
        Operator("RoiAlign", ("X", "rois", "batch_indices"), form=cpu_forms.ROI_ALIGN),
    )
}
ALL_OPERATORS: dict[str, Operator] = {**OPERATORS, **CPU_OPERATORS}


def expect_known_version(model: ir.Model) -> None:
    version = model.opset_imports.get(DOMAIN, 0)
    if version > DOMAIN_VERSION and version != _ANY_VERSION:
        raise ValueError(
            f"The model uses version {version} of the {DOMAIN} operators, and this "
            f"release knows only version {DOMAIN_VERSION}. Upgrade ortdeform."
        )
