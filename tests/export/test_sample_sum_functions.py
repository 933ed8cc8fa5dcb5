"""Stand-ins for the compiled attention, DCNv3 and DCNv4: their names and signatures, no kernel."""

import pytest
import torch
from torch import nn
from torch.autograd import Function, gradcheck

import ortdeform
from attention_models import Attention, ConvV3, stacked
from cases import assert_close
from graphs import all_nodes, op_types
from ortdeform_torch import deform_attention, deform_conv_v3, export

IMAGES = torch.randn(2, 3, 12, 16), torch.randn(1, 3, 20, 8)
FREE = {"image": {0: "batch", 2: "height", 3: "width"}}
EXPORTERS = [
    pytest.param(False, id="torchscript"),
    pytest.param(True, id="dynamo", marks=pytest.mark.slow),
]


class MSDeformAttnFunction(Function):
    @staticmethod
    def forward(
        ctx,
        value,
        value_spatial_shapes,
        value_level_start_index,
        sampling_locations,
        attention_weights,
        im2col_step,
    ):
        raise RuntimeError("Not implemented on the CPU")


class DCNv3Function(Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda")
    def forward(
        ctx,
        input,
        offset,
        mask,
        kernel_h,
        kernel_w,
        stride_h,
        stride_w,
        pad_h,
        pad_w,
        dilation_h,
        dilation_w,
        group,
        group_channels,
        offset_scale,
        im2col_step,
        remove_center,
    ):
        raise RuntimeError("Not implemented on the CPU")

    @staticmethod
    def symbolic(graph, *inputs):
        return graph.op("mmdeploy::TRTDCNv3", *inputs[:3])


class DCNv4Function(Function):
    @staticmethod
    def forward(
        ctx,
        input,
        offset_mask,
        kernel_h,
        kernel_w,
        stride_h,
        stride_w,
        pad_h,
        pad_w,
        dilation_h,
        dilation_w,
        group,
        group_channels,
        offset_scale,
        im2col_step,
        remove_center,
    ):
        raise RuntimeError("Not implemented on the CPU")


def compiled_attention(value, planes, locations, weights):
    # Without a stated type, PyTorch 2.9 exports `full` as floats.
    sizes = [torch.full((1,), n, dtype=torch.long) for plane in planes for n in plane]
    shapes = torch.cat(sizes).view(-1, 2)
    return MSDeformAttnFunction.apply(value, shapes, None, locations, weights, 64)


class CompiledConv(nn.Module):
    """The same layer, ending in one of the two functions."""

    def __init__(self, layer, is_v4):
        super().__init__()
        self.layer, self.is_v4 = layer, is_v4

    def forward(self, image):
        parts = self.layer.value, self.layer.offset, self.layer.logits
        x, offset, logits = (part(image).permute(0, 2, 3, 1) for part in parts)
        pixels, settings = offset.shape[:3], (3, 3, 2, 2, 1, 1, 1, 1, 3, 8, 2.0, 256, True)
        mask = logits.reshape(*pixels, 3, -1).softmax(-1)
        if not self.is_v4:
            return DCNv3Function.apply(
                x, offset, mask.reshape(*pixels, -1).type(x.dtype), *settings
            )
        packed = torch.cat([offset.reshape(*pixels, 3, -1), mask], -1).reshape(*pixels, -1)
        return DCNv4Function.apply(x, packed, *settings)


def exported_node(model, reference, path, dynamo):
    export(model.eval(), IMAGES[0], path, dynamic_axes=FREE, dynamo=dynamo)
    session = ortdeform.session(path)
    for image in IMAGES:
        actual = session.run(None, {"image": image.numpy()})[0]
        assert_close(actual, reference(image)[0].detach().numpy())
    assert "GridSample" not in op_types(path)
    (node,) = (node for node in all_nodes(path) if node.domain)
    return node


@pytest.mark.parametrize("dynamo", EXPORTERS)
@pytest.mark.parametrize("core", [compiled_attention, deform_attention, stacked])
def test_attention(core, dynamo, tmp_path):
    model, reference = Attention(core=core), Attention()
    reference.load_state_dict(model.state_dict())
    node = exported_node(model, reference, tmp_path / "model.onnx", dynamo)
    assert (node.op_type, node.attributes.get_int("softmax")) == ("DeformAttention", 1)
    assert all(node.inputs[5:8])


@pytest.mark.parametrize("dynamo", EXPORTERS)
@pytest.mark.parametrize("is_v4", [False, True], ids=["DCNv3", "DCNv4"])
def test_convolutions(is_v4, dynamo, tmp_path):
    layer = ConvV3(stride=2, scale=2.0, removed=1)
    node = exported_node(CompiledConv(layer, is_v4), layer, tmp_path / "model.onnx", dynamo)
    assert (node.op_type, "softmax" in node.attributes) == ("DeformConvV3", not is_v4)


def doubles(*shapes):
    return [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def test_gradients():
    def attention(value, locations, weights):
        return deform_attention(value, [(2, 3), (1, 2)], 1.4 * locations - 0.2, weights, [2, 1])

    assert gradcheck(attention, doubles((1, 8, 2, 2), (1, 3, 2, 3, 2), (1, 3, 2, 3)))

    def convolution(x, offset, mask=None):
        return deform_conv_v3(x, offset, mask, 2, padding=1, stride=2, groups=2, offset_scale=2)

    assert gradcheck(convolution, doubles((1, 2, 3, 4), (1, 2, 2, 16), (1, 2, 2, 8)))
    assert gradcheck(convolution, doubles((1, 2, 3, 4), (1, 2, 2, 24)))
