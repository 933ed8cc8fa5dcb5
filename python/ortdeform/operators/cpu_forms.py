"""The standard forms of the operators that only the CPU has, in ONNX's text format."""

import enum

from .form_text import function, if_set, plus


class Activation(enum.IntEnum):
    """The values of the attribute `activation`, which is 0 for none."""

    RELU = 1
    LEAKY_RELU = 2
    RELU6 = 3
    HARD_SWISH = 4
    SILU = 5
    GELU = 6


# From {x} to {y}.
_ACTIVATIONS = {
    Activation.RELU: "{y} = Relu ({x})",
    Activation.LEAKY_RELU: "{y} = LeakyRelu <alpha: float = @alpha> ({x})",
    Activation.RELU6: """
        zero = Constant <value_float = 0.0> ()
        six = Constant <value_float = 6.0> ()
        {y} = Clip ({x}, zero, six)""",
    Activation.HARD_SWISH: "{y} = HardSwish ({x})",
    Activation.SILU: "gate = Sigmoid ({x})  {y} = Mul ({x}, gate)",
    Activation.GELU: """
        root = Constant <value_float = 1.4142135> ()
        one = Constant <value_float = 1.0> ()
        half = Constant <value_float = 0.5> ()
        scaled = Div ({x}, root)
        spread = Erf (scaled)
        share = Add (spread, one)
        doubled = Mul ({x}, share)
        {y} = Mul (doubled, half)""",
}
_TO_CHANNELS_FIRST = "{y} = Transpose <perm = [0, 3, 1, 2]> ({x})"
_TO_CHANNELS_LAST = "{y} = Transpose <perm = [0, 2, 3, 1]> ({x})"
_WINDOW = """dilations: ints = @dilations, group: int = @group, kernel_shape: ints = @kernel_shape,
    pads: ints = @pads, strides: ints = @strides"""
_FUSION = "int16: int = 0, activation: int = 0, alpha: float = 0.01"
_LAYOUT = "channels_last_x: int = 0, channels_last_residual: int = 0, channels_last_y: int = 0"


def _activated(y: str, x: str) -> str:
    names = [x, *(f"after_{kind.name.lower()}" for kind in list(Activation)[:-1]), y]
    return "\n".join(
        if_set("activation", names[kind], names[kind - 1], steps, to=kind.value)
        for kind, steps in _ACTIVATIONS.items()
    )


def _fused_convolution(signature: str, sums_of_planes: str) -> str:
    return function(
        signature,
        if_set("channels_last_x", "planes", "X", _TO_CHANNELS_FIRST),
        sums_of_planes,
        if_set("channels_last_residual", "aligned", "sums", _TO_CHANNELS_LAST),
        plus("residual", "added", "aligned"),
        if_set("channels_last_residual", "total", "added", _TO_CHANNELS_FIRST),
        _activated("result", "total"),
        if_set("channels_last_y", "Y", "result", _TO_CHANNELS_LAST),
    )


def _roi_align(mode: str) -> str:
    return f"""{{y}} = RoiAlign <
        coordinate_transformation_mode = "{mode}", output_height: int = @output_height,
        output_width: int = @output_width, sampling_ratio: int = @sampling_ratio,
        spatial_scale: float = @spatial_scale> ({{x}}, rois, batch_indices)"""


FUSED_DEFORM_CONV = _fused_convolution(
    f"""FusedDeformConv <dilations, group, kernel_shape, offset_group, pads, strides,
        mask_in_offset: int = 0, int8: int = 0, {_FUSION}, {_LAYOUT}>
        (X, W, offset, B, mask, residual)""",
    f"""sums = ortdeform.DeformConv <{_WINDOW}, offset_group: int = @offset_group,
        mask_in_offset: int = @mask_in_offset, int8: int = @int8> (planes, W, offset, B, mask)""",
)
FUSED_CONV = _fused_convolution(
    f"""FusedConv <dilations, group, kernel_shape, pads, strides, {_FUSION}, {_LAYOUT}>
        (X, W, B, residual)""",
    f"sums = Conv <{_WINDOW}> (planes, W, B)",
)
LINEAR = function(
    f"Linear <transposed: int = 0, {_FUSION}> (X, W, B, residual)",
    if_set("transposed", "weights", "W", "{y} = Transpose <perm = [1, 0]> ({x})"),
    "products = MatMul (X, weights)",
    plus("B", "sums", "products"),
    plus("residual", "total", "sums"),
    _activated("Y", "total"),
)
ROI_ALIGN = function(
    """RoiAlign <output_height: int = 1, output_width: int = 1, sampling_ratio: int = 0,
        spatial_scale: float = 1.0, output_half_pixel: int = 0> (X, rois, batch_indices)""",
    if_set(
        "output_half_pixel", "Y", "X", _roi_align("output_half_pixel"), _roi_align("half_pixel")
    ),
)
