"""`deform_conv2d` on the CPU, against torchvision's kernel."""

import math

import pytest
import torch
import torchvision
from torch.testing import assert_close

from cases import RANDOM_CASES
from ortdeform_torch import DeformConv2d, deform_conv2d, export
from ortdeform_torch.operators import cpu_convolution, deform_conv

BOTH = deform_conv2d, torchvision.ops.deform_conv2d


def random_call(seed):

    case = RANDOM_CASES["DeformConv"](seed)
    x, weight, offset, bias, mask = (
        None if array is None else torch.from_numpy(array) for array in case.inputs.values()
    )
    top, left, bottom, right = case.attributes["pads"]
    padding = min(top, bottom), min(left, right)
    sides = left - padding[1], right - padding[1], top - padding[0], bottom - padding[0]
    tensors = {"input": torch.nn.functional.pad(x, sides), "offset": offset, "weight": weight}
    tensors |= {name: t for name, t in (("bias", bias), ("mask", mask)) if t is not None}
    if seed % 2:
        tensors["input"] = tensors["input"].contiguous(memory_format=torch.channels_last)
    window = {"stride": case.attributes["strides"], "dilation": case.attributes["dilations"]}
    return tensors, {**window, "padding": padding}


def results_of(function, tensors, settings):
    leaves = {name: tensor.clone().requires_grad_() for name, tensor in tensors.items()}
    output = function(**leaves, **settings)
    output.backward(torch.arange(output.numel()).sin().view_as(output))
    return {"output": output, **{name: leaf.grad for name, leaf in leaves.items()}}


def assert_alike(tensors, settings, tolerance=1e-5):
    ours, theirs = (results_of(function, tensors, settings) for function in BOTH)
    assert ours["output"].is_contiguous()
    for name, expected in theirs.items():
        largest = max(expected.abs().max().item(), 1)
        assert_close(ours[name], expected, rtol=0, atol=tolerance * largest, msg=name)


# Whole coordinates are kinks, and include -1 and the far edge.
@pytest.mark.parametrize("change", [torch.clone, torch.zeros_like, torch.round])
@pytest.mark.parametrize("seed", range(25))
def test_results_and_gradients(seed, change):
    tensors, settings = random_call(seed)
    assert_alike({**tensors, "offset": change(tensors["offset"])}, settings)


@pytest.mark.parametrize("deviation", [0, 1e-4, 2])
@pytest.mark.parametrize("plane", [(3, 20_001), (20_001, 3)])
def test_a_long_map_loses_no_precision(plane, deviation):
    """The weight's gradient sums 60,000 terms. Coordinates from -1 to 1 would be off by 1e-3."""
    tensors = {"input": torch.randn(1, 1, *plane), "weight": torch.randn(1, 1, 1, 1)}
    assert_alike({**tensors, "offset": deviation * torch.randn(1, 2, *plane)}, {}, 5e-5)


def test_a_batch_in_parts(monkeypatch):
    monkeypatch.setattr(cpu_convolution, "_SAMPLES_AT_ONCE", 2 * 4 * 9 * 25)
    shapes = {"input": (5, 4, 5, 5), "offset": (5, 36, 5, 5), "weight": (6, 2, 3, 3)}
    shapes |= {"bias": (6,), "mask": (5, 18, 5, 5)}
    assert_alike({name: torch.randn(shape) for name, shape in shapes.items()}, {"padding": 1})


@pytest.mark.parametrize("odd", [math.nan, math.inf, -math.inf, 1e30, -3e9])
@pytest.mark.parametrize("axis", [0, 1])
def test_an_odd_offset_reads_no_pixel_and_gets_no_gradient(axis, odd):
    offset = torch.zeros(2, 2, 3, 3)
    offset[:, axis] = odd
    tensors = {"input": torch.full((2, 2, 3, 3), math.nan), "weight": torch.ones(1, 2, 1, 1)}
    tensors |= {"offset": offset, "mask": torch.ones(2, 1, 3, 3)}
    assert not any(result.any() for result in results_of(deform_conv2d, tensors, {}).values())


def test_an_empty_batch():
    assert DeformConv2d(2, 3, 3)(torch.ones(0, 2, 5, 5)).shape == (0, 3, 3, 3)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"input": (4, 5, 5)}, "input has shape"),
        ({"input": (2, 4, 2, 5)}, "the output's size is 0"),
        ({"weight": (6, 3, 3, 3)}, "equal groups"),
        ({"weight": (5, 2, 3, 3)}, "equal groups"),
        ({"offset": (1, 18, 3, 3)}, "offset has shape"),
        ({"offset": (2, 18, 1, 1)}, "offset has shape"),
        ({"offset": (2, 20, 3, 3)}, "offset has 20 channels"),
        ({"offset": (2, 54, 3, 3)}, "offset has 54 channels"),
        ({"mask": (2, 9, 1, 1)}, "mask has shape"),
        ({"bias": (1,)}, "bias has shape"),
    ],
)
def test_nothing_is_broadcast(changes, cause):
    shapes = {"input": (2, 4, 5, 5), "offset": (2, 18, 3, 3), "weight": (6, 4, 3, 3), **changes}
    with pytest.raises(ValueError, match=cause):
        deform_conv2d(**{name: torch.ones(shape) for name, shape in shapes.items()})


def test_the_samples_are_not_kept_for_the_backward_pass():
    x, offset, weight = (
        torch.ones(1, 64, 16, 16),
        torch.ones(1, 18, 14, 14),
        torch.ones(8, 64, 3, 3),
    )
    with torch.profiler.profile(profile_memory=True) as profile:
        output = deform_conv2d(*(tensor.requires_grad_() for tensor in (x, offset, weight)))
    held = sum(event.self_cpu_memory_usage for event in profile.key_averages())
    assert output.nbytes <= held < 2 * x.nbytes


@pytest.mark.filterwarnings("ignore:`torch.jit.trace", "ignore::torch.jit.TracerWarning")
def test_a_trace_keeps_torchvisions_operator_and_free_sizes():
    layer, x = DeformConv2d(2, 3, 3), torch.randn(3, 2, 7, 9)
    traced = torch.jit.trace(layer, torch.randn(1, 2, 5, 5))
    assert_close(traced(x), layer(x))
    assert "torchvision.deform_conv2d" in str(torch.export.export(layer, (x,)).graph)


def test_an_export_is_checked_against_torchvision(monkeypatch, tmp_path):
    monkeypatch.setattr(deform_conv, "convolve", None)
    report = export(DeformConv2d(2, 3, 3), torch.randn(1, 2, 5, 5), tmp_path / "m.onnx")
    assert max(report.differences.values()) < 1e-5


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_leaves_it_in_float32(dtype):
    tensors, settings = random_call(0)
    expected = results_of(deform_conv2d, tensors, settings)
    assert_close(
        results_of(torch.autocast("cpu", dtype)(deform_conv2d), tensors, settings), expected
    )
