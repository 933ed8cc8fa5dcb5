"""A stand-in for DCNv2, which is in no package: its names and signatures, and no CPU kernel."""

import threading

import pytest
import torch
import torchvision
from torch import nn
from torch.autograd import Function

import networks
import ortdeform
from cases import assert_close
from graphs import plugin_nodes
from networks import AllOperators, with_random_offsets
from ortdeform_torch import ParityError, export
from ortdeform_torch.adapters import adapted_functions
from peers import openvino_psroi_pool


def needs_gpu():
    raise RuntimeError("Not implemented on the CPU")


class _DCNv2(Function):
    @staticmethod
    def forward(
        ctx, input, offset, mask, weight, bias, stride, padding, dilation, deformable_groups
    ):
        return needs_gpu()

    @staticmethod
    def symbolic(graph, *inputs):
        return graph.op("DCNv2_2", *inputs[:5])


class _DCNv2Pooling(Function):
    @staticmethod
    def forward(
        ctx,
        input,
        rois,
        offset,
        spatial_scale,
        pooled_size,
        output_dim,
        no_trans,
        group_size=1,
        part_size=None,
        sample_per_part=4,
        trans_std=0.0,
    ):
        return needs_gpu()


class DCNv2Function(Function):
    """CenterNet's copy, in the style from before PyTorch 1.3."""

    def __init__(self, stride, padding, dilation=1, deformable_groups=1):
        self.stride, self.padding = stride, padding
        self.dilation, self.deformable_groups = dilation, deformable_groups

    def forward(self, input, offset, mask, weight, bias):
        return needs_gpu()


dcn_v2_conv, dcn_v2_pooling = _DCNv2.apply, _DCNv2Pooling.apply


def old_conv(input, offset, mask, weight, bias, *settings):
    return DCNv2Function(*settings)(input, offset, mask, weight, bias)


def torchvision_conv(input, offset, mask, weight, bias, stride, padding, dilation, _):
    return torchvision.ops.deform_conv2d(
        input, offset, weight, bias, stride, padding, dilation, mask
    )


def openvino_pooling(x, rois, offset, scale, size, channels, no_trans, group, part, samples, gamma):
    arrays = x.detach().numpy(), rois.numpy(), None if no_trans else offset.detach().numpy()
    layout = {"output_dim": channels, "group_size": group, "pooled_size": size, "part_size": part}
    sampling = {"sample_per_part": samples, "spatial_scale": scale, "gamma": gamma}
    return torch.from_numpy(openvino_psroi_pool(*arrays, **layout, **sampling))


class Network(nn.Module):
    """A `DCN` and then a `DCNPooling`."""

    def __init__(self, convolve, pool):
        super().__init__()
        self.convolve, self.pool = convolve, pool
        self.weight, self.bias = nn.Parameter(torch.randn(8, 3, 3, 3)), nn.Parameter(torch.randn(8))
        self.conv_offset_mask = nn.Conv2d(3, 3 * 27, 3, 2, 1)
        self.offset_mask_fc = nn.Linear(8 * 4, 3 * 4)
        with_random_offsets(self)

    def forward(self, image, rois):
        *halves, logits = self.conv_offset_mask(image).chunk(3, dim=1)
        tensors = image, torch.cat(halves, dim=1), logits.sigmoid(), self.weight, self.bias
        features = self.convolve(*tensors, 2, 1, 1, 3)
        count, settings = rois.shape[0], (1, None, 2, 0.2)
        plain = self.pool(features, rois, image.new(), 0.5, 2, 8, True, *settings)
        branch = self.offset_mask_fc(plain.view(count, -1)).view(count, 3, 2, 2)
        moved = self.pool(features, rois, branch[:, :2], 0.5, 2, 8, False, *settings)
        return moved * branch[:, 2:].sigmoid()


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("convolve", [dcn_v2_conv, old_conv])
def test_it_exports_without_a_gpu_and_says_what_it_compared_with(
    tmp_path, caplog, convolve, dynamo
):
    model, path = Network(convolve, dcn_v2_pooling), tmp_path / "model.onnx"
    axes = {"image": {2: "height", 3: "width"}, "rois": {0: "count"}}
    report = export(model, AllOperators.example(), path, dynamo=dynamo, dynamic_axes=axes)
    assert plugin_nodes(path) == ["DeformConv", "DeformPSRoIPool", "DeformPSRoIPool"]
    assert len(report.references) == 2
    used = report.references["test_dcnv2._DCNv2Pooling"]
    assert used.startswith("ortdeform's PyTorch operator")
    assert "Not implemented on the CPU" in used
    assert used in caplog.text

    image, rois = AllOperators.example(1, 31, 17, count=6)
    (actual,) = ortdeform.session(path).run(None, {"image": image.numpy(), "rois": rois.numpy()})
    model.convolve, model.pool = torchvision_conv, openvino_pooling
    assert_close(actual, model(image, rois).detach().numpy())


def test_the_library_is_left_as_it_was(tmp_path):
    before = dict(vars(_DCNv2))
    model = Network(dcn_v2_conv, dcn_v2_pooling)
    export(model, AllOperators.example(), tmp_path / "model.onnx", dynamo=False)
    assert dict(vars(_DCNv2)) == before
    with pytest.raises(RuntimeError, match="Not implemented on the CPU"):
        model(*AllOperators.example())


def test_other_threads_keep_the_librarys_own_code():
    model, errors = Network(dcn_v2_conv, dcn_v2_pooling), []

    def run():
        with pytest.raises(RuntimeError) as caught:
            model(*AllOperators.example())
        errors.append(str(caught.value))

    with adapted_functions(lambda name, ours, run_its_own: ours):
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()
    assert errors == ["Not implemented on the CPU"]


def test_a_fork_that_computes_something_else_is_found_out(tmp_path, monkeypatch):
    def forward(
        ctx, input, offset, mask, weight, bias, stride, padding, dilation, deformable_groups
    ):
        return torchvision_conv(input, -offset, mask, weight, bias, stride, padding, dilation, None)

    monkeypatch.setattr(_DCNv2, "forward", staticmethod(forward))
    model = Network(dcn_v2_conv, dcn_v2_pooling)
    with pytest.raises(ParityError, match="differs by"):
        export(model, AllOperators.example(), tmp_path / "model.onnx", dynamo=False)


class DeformConvFunction(Function):
    """The copy that mmdetection began from, which has a bias and says `group`."""

    @staticmethod
    def forward(
        ctx,
        input,
        offset,
        weight,
        bias,
        stride,
        padding,
        dilation,
        group,
        deformable_groups,
        im2col_step,
    ):
        return needs_gpu()


class DeformRoIPoolingFunction(Function):
    """As in DBNet."""

    @staticmethod
    def forward(
        ctx,
        data,
        rois,
        offset,
        spatial_scale,
        out_size,
        out_channels,
        no_trans,
        group_size=1,
        part_size=None,
        sample_per_part=4,
        trans_std=0.0,
    ):
        return needs_gpu()


def test_the_functions_of_older_copies(tmp_path):
    weight, bias = torch.randn(8, 2, 3, 3), torch.randn(8)

    def theirs(x, offset, rois, shifts):
        y = DeformConvFunction.apply(x, offset, weight, bias, 1, 1, 1, 2, 1, 64)
        return DeformRoIPoolingFunction.apply(y, rois, shifts, 0.5, 3, 2, False, 2, None, 2, 0.3)

    x, offset, shifts = torch.randn(1, 4, 9, 9), torch.randn(1, 18, 9, 9), torch.randn(3, 2, 3, 3)
    args = x, offset, AllOperators.example()[1], shifts
    export(networks.Function(theirs), args, path := tmp_path / "model.onnx")
    session = ortdeform.session(path)
    feed = {entry.name: x.numpy() for entry, x in zip(session.get_inputs(), args, strict=True)}
    y = torchvision.ops.deform_conv2d(x, offset, weight, bias, padding=1)
    expected = openvino_pooling(y, args[2], shifts, 0.5, 3, 2, False, 2, None, 2, 0.3)
    assert_close(session.run(None, feed)[0], expected.numpy())
