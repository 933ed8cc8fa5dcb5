"""The check that `export` makes must catch wrong files, and pass right ones."""

import importlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from networks import AllOperators, Function, TorchvisionConv, drift
from ortdeform_torch import ExportError, ParityError, deform_roi_pool, export
from ortdeform_torch.exporting.compare import compare_tensors
from ortdeform_torch.exporting.compare_detections import compare_detections
from ortdeform_torch.exporting.tolerance import Tolerance

FUSE_SCALE = importlib.import_module("ortdeform.graph.fusing.scale")
TOLERANCE = Tolerance(rtol=1e-4, atol=1e-5)


@pytest.fixture
def path(tmp_path):
    """An existing file, which every failed export must leave untouched."""
    path = tmp_path / "model.onnx"
    path.write_bytes(b"yesterday's model")
    return path


@pytest.fixture
def refused(path):
    def attempt(error, message, model, args, **options):
        with pytest.raises(error, match=message):
            export(model, args, path, **options)
        assert path.read_bytes() == b"yesterday's model"
        assert list(path.parent.iterdir()) == [path]

    return attempt


def test_a_mismatch_names_the_output_and_the_error(path, refused):
    model = Function(lambda x: {"right": x + 1, "wrong": x + drift(0.25)})
    message = "output 'wrong' differs by 0.25, where 0.00051 is allowed"
    refused(ParityError, message, model, torch.ones(3))
    assert export(model, torch.ones(3), path, atol=0.3).differences == {"right": 0, "wrong": 0.25}
    assert export(model, torch.ones(3), path, check=False).differences == {}


def test_a_model_that_no_exporter_can_trace(refused):
    model = Function(lambda x: torch.special.zeta(x, x))
    message = "(?s)dynamo exporter: tracing failed.*torchscript exporter: tracing failed"
    refused(ExportError, message, model, torch.full((2,), 3.0))


def branch_on_width(x):
    return -x if x.shape[1] > 4 else 2 * x


def loop_over_width(x):
    return sum(x[:, column] for column in range(x.shape[1]))


FROZEN = "for width = 6 instead of 3, .*frozen that dimension"


@pytest.mark.parametrize(
    ("function", "dynamo", "error", "message"),
    [
        (branch_on_width, True, ParityError, FROZEN),
        (branch_on_width, False, ParityError, FROZEN),
        (loop_over_width, True, ExportError, r"a static shape of 3|a constant \(3\)"),
        (loop_over_width, False, ParityError, FROZEN),
        (loop_over_width, None, ParityError, FROZEN),
    ],
)
def test_a_frozen_dimension_is_refused(refused, function, dynamo, error, message):
    options = {"dynamic_shapes": (({1: "width"},),), "dynamo": dynamo}
    refused(error, message, Function(function), torch.rand(2, 3), **options)


def test_second_sizes_respect_bounds_and_multiples(path):
    widths = set()

    def fold(x):
        if not torch.onnx.is_in_onnx_export():
            widths.add(x.shape[0])
        return x.reshape(-1, 8).sum(dim=1)

    shapes = (({0: 8 * Dim("rows", max=5)},),)
    export(Function(fold), torch.randn(32), path, dynamic_shapes=shapes)
    assert widths == {24, 32, 40}


def test_check_args_serve_where_no_size_can_be_guessed(path, refused):
    model = Function(lambda x, y: x[2:] + y)
    args, shapes = (torch.randn(7), torch.randn(5)), (({0: "long"}, {0: "short"}),)
    export(model, args, path.with_name("guessed.onnx"), dynamic_shapes=shapes)
    path.with_name("guessed.onnx").unlink()

    model = Function(lambda x, y: x + torch.cat([y, y, y])[1:])
    args = torch.randn(14), torch.randn(5)
    refused(ExportError, "'long' is to be free.*check_args", model, args, dynamic_shapes=shapes)
    export(model, args, path, dynamic_shapes=shapes, check_args=[(torch.randn(8), torch.randn(3))])


def test_a_wrong_node_is_found_though_the_output_hides_it(refused):
    class Hidden(TorchvisionConv):
        def forward(self, x):
            return F.relu(super().forward(x + drift(0.5)) - 1000)

    refused(ParityError, "the DeformConv node .* differs by", Hidden(2), torch.randn(1, 2, 5, 5))


@pytest.mark.parametrize("fault", ["features", "attribute"])
def test_a_wrong_pooling_after_a_selection_is_found_too(refused, fault):
    def pool_the_best(image, rois):
        best = rois[rois[:, 4].topk(2).indices]
        features = image + (drift(0.5) if fault == "features" else 0.0)
        scale = 1 - (drift(0.5) if fault == "attribute" else 0.0)
        return F.relu(deform_roi_pool(features, best, None, 2, scale) - 1000)

    message = "DeformRoIPool node .* differs by"
    refused(ParityError, message, Function(pool_the_best), AllOperators.example(), dynamo=False)


def test_calls_that_the_exporter_drops_are_no_mismatch(path):
    class Wasteful(nn.Module):
        def __init__(self):
            super().__init__()
            self.unused, self.used = TorchvisionConv(2), TorchvisionConv(2)

        def forward(self, x):
            self.unused(x)
            return self.used(x)

    assert len(export(Wasteful(), torch.randn(1, 2, 5, 5), path).differences) == 2


def test_nan_matches_only_nan():
    nan, one = torch.tensor([torch.nan, torch.inf]), torch.ones(2)
    assert compare_tensors("x", nan, nan, TOLERANCE) == 0
    for pair in [(nan, one), (one, nan)]:
        with pytest.raises(ParityError, match="x differs by inf"):
            compare_tensors("x", *pair, TOLERANCE)


def compare(actual, expected):
    """Each detection is (left edge, label, score)."""

    def fields(rows):
        left, labels, scores = torch.tensor(rows).reshape(-1, 3).unbind(1)
        boxes = left[:, None] + torch.tensor([0, 0, 10, 10])
        return {"boxes": boxes, "labels": labels.long(), "scores": scores}

    return compare_detections(fields(actual), fields(expected), "scores", TOLERANCE)


A, B, C = (0, 1, 0.9), (20, 2, 0.7), (40, 1, 0.5)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        pytest.param([], [], id="none"),
        pytest.param([C, A, B], [A, B, C], id="another order"),
        pytest.param([A, B, (61, 2, 0.7), C], [A, B, (60, 2, 0.7), C], id="a tie"),
        pytest.param([A, B, (90, 3, 0.5)], [A, B, C], id="a tie with one that was cut off"),
    ],
)
def test_detections_that_match(actual, expected):
    assert compare(actual, expected) == {"boxes": 0, "labels": 0, "scores": 0}


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        ([A, (21, 2, 0.7), C], [A, B, C], "output 'boxes' differs by 1,"),
        ([A, (20, 3, 0.7), C], [A, B, C], "output 'labels' differs by 1,"),
        ([A, (20, 2, 0.69), C], [A, B, C], "output 'scores' differs by 0.01,"),
        ([(1, 1, 0.9)], [A], "output 'boxes' differs by 1,"),
        ([A, B], [A, B, C], "nothing matches eager's detection with score 0.5"),
        ([A, B, C], [A, B], "has a detection at 0.5 that eager has not"),
        ([], [A, (9, 1, 0.9)], "output 'scores' is empty"),
    ],
)
def test_detections_that_do_not(actual, expected, message):
    with pytest.raises(ParityError, match=message):
        compare(actual, expected)


def test_a_wrong_fusion_is_found_though_the_output_hides_it(refused, monkeypatch):
    def wrong_batch_normalisation(node, channels):
        return np.full(channels, 2.0), np.zeros(channels)

    monkeypatch.setattr(FUSE_SCALE, "_batch_normalisation", wrong_batch_normalisation)
    model = nn.Sequential(
        TorchvisionConv(2), nn.BatchNorm2d(2), Function(lambda x: x.clamp(min=99))
    )
    refused(ParityError, "the fused DeformConv node .* differs by", model, torch.randn(1, 2, 5, 5))
