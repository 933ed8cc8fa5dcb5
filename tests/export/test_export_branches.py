"""What tracing freezes: branches on sizes and on data. And branches that a file does hold."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

from networks import Function, assert_exports, drift, with_random_offsets
from ortdeform_torch import DeformConv2d, DeformRoIPool, ParityError, deform_conv2d, export

X = torch.rand(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))
HERE = r"test_export_branches\.py:\d+"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


class Layers(nn.Module):
    """A function of its two layers and its inputs."""

    def __init__(self, function):
        super().__init__()
        self.function = function
        self.usual, self.other = (DeformConv2d(3, 3, 3, padding=1) for _ in range(2))
        with_random_offsets(self)

    def forward(self, x):
        return self.function(self, x)


def halve(x):
    if x.shape[2] % 2:
        x = F.pad(x, (0, 0, 0, 1))
    return x[:, :, ::2] + x[:, :, 1::2]


def halve_multiples_of_4(x):
    return halve(x.reshape(1, 3, -1, 4, 16).mean(3))


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize(
    ("function", "height"),
    [
        (halve, 17),
        (lambda x: halve(F.avg_pool2d(x, 4)), 15),
        (halve_multiples_of_4, 20),
        (lambda x: x[:, :, :300] if x.shape[2] > 500 else x + 0, 501),
    ],
)
def test_a_branch_on_a_free_size_is_found(path, function, height, dynamo):
    with pytest.raises(ParityError, match=f"height = {height} instead.*frozen.*, at .*{HERE}"):
        export(Function(function), X, path, dynamic_shapes=(({2: "height"},),), dynamo=dynamo)


@pytest.mark.parametrize("dynamo", [True, False])
def test_sizes_that_are_said_to_be_even_need_no_such_branch(path, dynamo):
    shapes = (({2: 2 * Dim("half", max=64)},),)
    examples = [(X,), (torch.rand(1, 3, 22, 16),)]
    assert_exports(Function(halve), examples, path, dynamic_shapes=shapes, dynamo=dynamo)


def sum_of_the_bright(x):
    return sum((value for value in x[x > 0.99]), x.new_zeros(()))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / 255 if x.max() > 1 else x + 0,
        lambda x: -x if x.mean() < 0 else x + 0,
        lambda x: x / x.max().item(),
        lambda x: x * len(x[x > 0.5]),
        lambda x: x[x > 0].max() if x[x > 0].numel() > 0 else x.sum(),
        lambda x: x[:, int(x.mean((0, 2, 3)).argmax())],
        lambda x: x + torch.from_numpy(x.numpy()),
        sum_of_the_bright,
    ],
)
def test_a_decision_on_data_is_found(path, function):
    with pytest.raises(ParityError, match=f"decides by its data at .*{HERE}"):
        export(Function(function), X, path, dynamo=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda net, x: net.other(x) if x.sum() == 12345 else net.usual(x),
        lambda net, x: net.other(x) if float(x.sum()) > 1e8 else net.usual(x),
        lambda net, x: [net.usual, net.other][(x.sum() == 12345).long()](x),
        lambda net, x: net.other(x) if (x == 7).nonzero().shape[0] else net.usual(x),
        lambda net, x: net.other(x) if len((x == 7).nonzero()) else net.usual(x),
    ],
)
def test_a_lost_layer_is_named_though_no_input_is_found_for_it(path, function):
    with pytest.raises(ParityError, match=f"lacks the deformable layer 'other'.*{HERE}"):
        export(Layers(function), X, path)


def test_a_lost_call_of_the_function(path):
    def convolve(x):
        return deform_conv2d(x, x[:, :2], torch.ones(3, 3, 1, 1)) if x.sum() == 12345 else x + 0

    with pytest.raises(ParityError, match="lacks the deformable call"):
        export(Function(convolve), X, path, dynamo=False)


class Pyramid(nn.Module):
    def __init__(self, skips_empty_levels):
        super().__init__()
        self.pool, self.skips_empty_levels = DeformRoIPool(3, 2), skips_empty_levels

    def forward(self, x, rois):
        pooled = x.new_zeros(rois.shape[0], 3, 2, 2)
        for level in range(2):
            chosen = ((rois[:, 3] - rois[:, 1] > 10).long() == level).nonzero()[:, 0]
            if not self.skips_empty_levels or chosen.numel() > 0:
                pooled[chosen] = self.pool(x, rois[chosen], 1 / (level + 1))
        return pooled


def test_a_level_that_the_example_does_not_use(path):
    small, mixed = (torch.tensor([[0, 1, 1, 5, 5], [0, 2, 2, side, 9.0]]) for side in (9, 30))
    with pytest.raises(ParityError, match="'rois' times 4"):
        export(Pyramid(skips_empty_levels=True), (X, small), path)
    assert_exports(Pyramid(skips_empty_levels=False), [(X, small), (X, mixed)], path, dynamo=False)


def test_levels_that_the_example_all_uses_may_be_skipped_for_other_boxes(path):
    # Two on each level: for one, PyTorch's exporter freezes the assignment's shape.
    small, mixed = (torch.tensor(2 * [[0, 1, 1, 5, 5], [0, 2, 2, side, 9.0]]) for side in (9, 30))
    examples, options = [(X, mixed), (X, small)], {"check_args": [(X, small)], "dynamo": False}
    assert_exports(Pyramid(skips_empty_levels=True), examples, path, **options)


def test_another_branch_may_come_to_the_same_outputs_by_other_calls(path):
    def pad_if_small(net, x):
        return net.usual(F.pad(x, (0, 0, 0, 4)))[:, :, :-4] if x.shape[2] < 8 else net.usual(x)

    examples, shapes = [(X,), (X[:, :, :5],)], ({2: "height"},)
    assert_exports(Layers(pad_if_small), examples, path, dynamic_shapes=shapes, dynamo=False)


def with_guards(net, x):
    assert x.min() > -1000
    if not torch.isfinite(x).all():
        raise ValueError("Not finite")
    return net.other(x) if net.training else net.usual(x)


def loop_that_zeros_never_leave(net, x):
    scaled = x
    while scaled.abs().max() < 1e-30:
        scaled = 2 * scaled
    return net.usual(x)


@pytest.mark.parametrize(
    "function",
    [
        with_guards,
        loop_that_zeros_never_leave,
        lambda net, x: net.other(x) if x.shape[2] > 512 else net.usual(x),
        lambda net, x: net.other(x) if net.usual.weight.sum() > 1000 else net.usual(x),
        lambda net, x: net.usual(x.clamp(max=2) if x.max() <= 2 else x.clamp(max=2) + 0),
    ],
    ids=["a head for training", "a loop", "a fixed size", "a weight", "two sides alike"],
)
def test_a_harmless_decision_still_exports(path, caplog, function):
    assert_exports(Layers(function).eval(), [(X,), (3 * X,)], path, dynamo=False)
    assert torch.is_grad_enabled()
    assert bool(caplog.text) == (function is loop_that_zeros_never_leave)


def test_a_branch_that_no_input_took_is_named(path, caplog):
    export(Function(lambda x: -x if x.sum() == 12345 else x + 0), X, path, dynamo=False)
    assert "decides by its data at" in caplog.text


def hidden(layer, x, error):
    """A wrong node does not show in this."""
    return x + F.relu(layer(x + error) - 1e9)


def in_an_untaken_branch(error):
    return lambda net, x: (
        lambda wrong: torch.cond(
            x.mean() > 0, lambda x: net.usual(x).relu(), lambda x: hidden(net.other, x, wrong), (x,)
        )
    )(drift(error))


def in_a_loop(error):
    def function(net, x):
        wrong = drift(error)

        def body(turn, x):
            return turn + 1, hidden(net.other, net.usual(x), wrong * (turn == 1))

        return while_loop(lambda turn, _: turn < 3, body, (torch.tensor(0), x))[1]

    return function


def in_a_scan(error):
    def function(net, x):
        wrong = drift(error)
        return scan(
            lambda y, x: (hidden(net.other, net.usual(x + y), wrong), y.clone()),
            x,
            torch.stack([x, -x]),
        )[0]

    return function


@pytest.mark.skipif(torch.__version__ < "2.14", reason="Older exporters write no Loop or Scan")
@pytest.mark.parametrize("place", [in_an_untaken_branch, in_a_loop, in_a_scan])
def test_nodes_in_subgraphs_are_compared(path, caplog, place):
    report = export(Layers(place(0.0)), X, path, dynamo=True)
    assert (len(report.differences), caplog.text) == (3, "")
    with pytest.raises(ParityError, match=r"the DeformConv node .* differs"):
        export(Layers(place(0.5)), X, path, dynamo=True)
