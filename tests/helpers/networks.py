"""Small models for the export tests."""

import torch
import torchvision
from torch import nn
from torch.utils._pytree import tree_leaves

import ortdeform
from cases import assert_close
from ortdeform_torch import DeformConv2d, DeformPSRoIPool, DeformRoIPool, export


def with_random_offsets(model, deviation=0.1):
    """Fresh offset branches are zero, and would exercise nothing."""
    for name, parameter in model.named_parameters():
        if "offset" in name:
            nn.init.normal_(parameter, std=deviation)
    return model


def assert_exports(model, examples, path, **options):
    """Export with the first example, and compare with the model itself on them all."""
    report = export(model, examples[0], path, **options)
    session = ortdeform.session(path)
    for example in examples:
        feed = {
            entry.name: x.numpy() for entry, x in zip(session.get_inputs(), example, strict=True)
        }
        with torch.no_grad():
            expected = tree_leaves(model(*example))
        for actual, wanted in zip(session.run(None, feed), expected, strict=True):
            assert_close(actual, wanted.numpy())
    return report


class TorchvisionConv(nn.Module):
    def __init__(self, channels, groups=1):
        super().__init__()
        self.offset = nn.Conv2d(channels, 27, 3, padding=1)
        self.conv = torchvision.ops.DeformConv2d(channels, channels, 3, padding=1, groups=groups)

    def forward(self, x):
        branch = self.offset(x)
        return self.conv(x, branch[:, :18], branch[:, 18:].sigmoid())


class AllOperators(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            DeformConv2d(3, 8, 3, stride=2, padding=1, bias=False, modulated=True),
            nn.BatchNorm2d(8),
            nn.ReLU(inplace=True),
            TorchvisionConv(8, groups=2),
            nn.ReLU(inplace=True),
            nn.Dropout(),
        )
        self.pool = DeformRoIPool(8, (2, 3), spatial_scale=0.5)
        self.vote = DeformPSRoIPool(2, 2, spatial_scale=0.5, offset_classes=2)
        with_random_offsets(self)

    def forward(self, image, rois):
        features = self.features(image)
        return {"pooled": self.pool(features, rois), "votes": self.vote(features, rois)}

    @staticmethod
    def example(batch=1, height=20, width=24, count=3):
        starts = torch.rand(count, 2) * 10
        images = torch.randint(batch, (count, 1))
        rois = torch.cat([images, starts, starts + 2 + torch.rand(count, 2) * 10], dim=1)
        return torch.randn(batch, 3, height, width), rois


class Function(nn.Module):
    """A function as a model."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def drift(amount):
    """What a fault in an exporter would add."""
    return amount if torch.onnx.is_in_onnx_export() else 0.0
