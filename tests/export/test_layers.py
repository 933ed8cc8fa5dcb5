import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch.testing import assert_close

from ortdeform_torch import (
    DeformConv2d,
    DeformPSRoIPool,
    DeformRoIPool,
    deform_conv2d,
    deform_psroi_pool,
    deform_roi_pool,
)

ROIS = torch.tensor([[0, 0.7, 1.2, 5.1, 4.3], [1, 2.2, 0.4, 6.7, 5.1]])


@pytest.mark.parametrize("modulated", [False, True])
def test_a_fresh_convolution_is_a_plain_one(modulated):
    window = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}
    layer = DeformConv2d(4, 6, (3, 2), **window, offset_groups=2, modulated=modulated)
    x = torch.randn(2, 4, 9, 8)
    assert_close(layer(x), F.conv2d(x, layer.weight, layer.bias, **window))


def test_fresh_poolings_are_plain_ones():
    x = torch.randn(2, 8, 6, 7)
    plain = torchvision.ops.roi_align(x, ROIS, (2, 3), 0.8, aligned=True)
    assert_close(DeformRoIPool(8, (2, 3), 0.8)(x, ROIS), plain)
    assert_close(DeformPSRoIPool(2, 2)(x, ROIS), deform_psroi_pool(x, ROIS, None, 2, 2, 2))


@pytest.mark.parametrize(
    ("make", "arguments"),
    [
        (lambda: DeformConv2d(8, 4, 3, modulated=True), ()),
        (lambda: DeformRoIPool(8, 2), (ROIS,)),
        (lambda: DeformPSRoIPool(2, 2, offset_classes=2), (ROIS,)),
        (lambda: DeformPSRoIPool(2, 2, 3, feature_channels=5), (ROIS, torch.randn(2, 5, 6, 7))),
    ],
)
def test_each_offset_branch_starts_at_zero_and_gets_a_gradient(make, arguments):
    layer = make()
    layer(torch.randn(2, 8, 6, 7), *arguments).square().sum().backward()
    (branch,) = layer.children()
    for parameter in branch.parameters():
        assert not parameter.any()
        assert parameter.grad.any()


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (
            lambda x, offset, weight, mask: deform_conv2d(x, offset, weight, mask=mask),
            [(1, 2, 4, 4), (1, 8, 3, 3), (2, 2, 2, 2), (1, 4, 3, 3)],
        ),
        (
            lambda x, offset: deform_roi_pool(x, ROIS.double(), offset, 2),
            [(2, 2, 6, 7), (2, 2, 2, 2)],
        ),
        (
            lambda x, offset: deform_psroi_pool(x, ROIS.double(), offset, 2, 2, 2, 0, 2),
            [(2, 8, 6, 7), (2, 4, 2, 2)],
        ),
    ],
    ids=["convolution", "RoI pooling", "PS RoI pooling"],
)
def test_gradients_match_finite_differences(function, shapes):
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(function, inputs)


@pytest.mark.parametrize("make", [lambda: DeformRoIPool(8, 2), lambda: DeformPSRoIPool(2, 2)])
def test_poolings_take_no_rois(make):
    x = torch.randn(2, 8, 6, 7, requires_grad=True)
    output = make()(x, ROIS[:0])
    output.sum().backward()
    assert output.shape[0] == 0
    assert not x.grad.any()


def test_settings_that_do_not_divide_are_refused():
    with pytest.raises(ValueError, match="offset_groups is 3, expected a divisor"):
        DeformConv2d(4, 4, 3, offset_groups=3)
    with pytest.raises(ValueError, match="offset_classes is 2, expected a divisor"):
        DeformPSRoIPool(3, 2, offset_classes=2)
