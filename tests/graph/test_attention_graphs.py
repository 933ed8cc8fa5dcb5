"""Attention and DCNv3, recovered from PyTorch's exports of their `grid_sample` forms."""

import functools

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnxruntime.transformers.float16 import convert_float_to_float16

import ortdeform
from attention_models import HEADS, Attention, ConvV3, plainly_exported, stacked, weighted
from cases import assert_close
from graphs import all_nodes, op_types, plugin_nodes, run_stock
from networks import Function

SPELLINGS = {
    "stacked, from points": lambda: Attention(),
    "stacked, from boxes": lambda: Attention(boxes=True),
    "concatenated": lambda: Attention([3, 1], boxes=True),
    "DCNv3": lambda: ConvV3(),
}
EXPORTERS = [
    pytest.param(False, id="torchscript"),
    pytest.param(True, id="dynamo", marks=pytest.mark.slow),
]
IMAGE, OTHER_IMAGE = torch.randn(2, 3, 12, 16), torch.randn(3, 3, 20, 8)


def assert_as_eager(model, optimized, image=IMAGE, tolerance=1e-4):
    feed = {"image": image.numpy()}
    with torch.no_grad():
        expected = model(image)
    for outputs in (ortdeform.session(optimized).run(None, feed), run_stock(optimized, feed)):
        for actual, wanted in zip(outputs, expected, strict=True):
            assert_close(actual, wanted.numpy(), tolerance)


def optimized_with_notes(graph, folder):
    onnx.save(graph, path := folder / "model.onnx")
    notes = ortdeform.optimize_file(path, path)
    return onnx.load(path), [note.detail for note in notes if note.action == "left"]


def our_node(graph):
    (node,) = (node for node in all_nodes(graph) if node.domain == "ortdeform")
    return node


@pytest.mark.parametrize("free", [False, True], ids=["fixed", "free"])
@pytest.mark.parametrize("dynamo", EXPORTERS)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_as_exported_slimmed_and_in_float16(spelling, dynamo, free):
    onnxslim = pytest.importorskip("onnxslim")
    model = SPELLINGS[spelling]().eval()
    graph = plainly_exported(model, IMAGE, dynamo=dynamo, free=free)
    copies = (onnx.load_from_string(graph.SerializeToString()) for _ in range(2))
    slim, half = (
        onnxslim.slim(next(copies)),
        convert_float_to_float16(next(copies), keep_io_types=True),
    )
    for form in (graph, slim, half):
        optimized = ortdeform.optimize(form)
        is_v3 = spelling == "DCNv3" and not free
        assert plugin_nodes(optimized) == ["DeformConvV3" if is_v3 else "DeformAttention"]
        assert not {"GridSample", "Softmax", *["Pad"] * is_v3} & set(op_types(optimized))
        if spelling != "DCNv3":
            assert len(list(filter(None, our_node(optimized).inputs[5:]))) == 3
        assert ortdeform.optimize(optimized) == optimized
        for image in (IMAGE, OTHER_IMAGE)[: 1 + free]:
            if form is half:  # A pixel near the padding's threshold may fall on its other side.
                actual = ortdeform.session(optimized).run(None, {"image": image.numpy()})[0]
                assert np.quantile(np.abs(actual - model(image)[0].detach().numpy()), 0.98) < 1e-2
            else:
                assert_as_eager(model, optimized, image)


@pytest.mark.parametrize(
    "settings",
    [
        {"scale": 2.0, "removed": 1},
        {"stride": 2, "pad": 2, "dilation": 2, "scale": 0.7},
        {"kernel": (2, 5), "pad": 0},
        {"kernel": (1, 1), "stride": 20, "pad": 0},
    ],
)
def test_dcnv3s_settings_are_read_from_its_grid(settings):
    model = ConvV3(**settings)
    optimized = ortdeform.optimize(plainly_exported(model, IMAGE))
    assert plugin_nodes(optimized) == ["DeformConvV3"]
    assert_as_eager(model, optimized)


def test_an_irregular_grid_stays_attention():
    optimized = ortdeform.optimize(plainly_exported(model := ConvV3(bend=0.05), IMAGE))
    assert plugin_nodes(optimized) == ["DeformAttention"]
    assert_as_eager(model, optimized)


def with_swapped_levels(value, planes, locations, weights):
    first, second = value.split([h * w for h, w in planes[::-1]], 1)
    return sampled_by_level([second, first], planes, locations, weights)


def sampled_by_level(parts, planes, locations, weights, order=(0, 1), axis=-2, turn=True):
    batch, queries = locations.shape[:2]
    samples = []
    for part, plane, level in zip(parts, planes, order, strict=True):
        flat = (
            part.flatten(2).transpose(1, 2) if turn else part.reshape(batch, 24, -1).transpose(1, 2)
        )
        grid = (2 * locations[:, :, :, level] - 1).transpose(1, 2).flatten(0, 1)
        maps = flat.reshape(batch * HEADS, -1, *plane)
        samples.append(F.grid_sample(maps, grid, align_corners=False))
    return weighted(torch.stack(samples, axis).flatten(-2), weights, batch, queries)


def changed_core(**changes):
    def core(value, planes, *others):
        parts = value.split([h * w for h, w in planes], 1)
        return sampled_by_level(parts, planes, *others, **changes)

    return core


LOOKALIKES = {
    "corners aligned": (functools.partial(stacked, align_corners=True), "results differ"),
    "the border repeated": (functools.partial(stacked, padding_mode="border"), "results differ"),
    "the nearest pixel": (functools.partial(stacked, mode="nearest"), "results differ"),
    "levels swapped": (with_swapped_levels, "in order"),
    "points before levels": (changed_core(axis=-1), "would fit"),
    "reshaped in another way": (changed_core(turn=False), "would fit"),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_is_left_and_reported(name, tmp_path):
    core, reason = LOOKALIKES[name]
    graph = plainly_exported(model := Attention(core=core), IMAGE)
    optimized, (note,) = optimized_with_notes(graph, tmp_path)
    assert not plugin_nodes(optimized)
    assert "it looks like deformable attention, but" in note
    assert reason in note
    assert_as_eager(model, optimized)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_grids_made_in_another_way_are_taken_as_they_are(order):
    model = Attention(core=changed_core(order=order))
    optimized = ortdeform.optimize(plainly_exported(model, IMAGE, free=True))
    assert plugin_nodes(optimized) == ["DeformAttention"]
    assert_as_eager(model, optimized, OTHER_IMAGE)


def test_grids_and_weights_that_a_simplifier_folded():
    locations, weights = torch.rand(2, 5, HEADS, 2, 4, 2), torch.rand(2, 5, HEADS, 2, 4)
    model = Attention(core=lambda value, planes, *_: stacked(value, planes, locations, weights))
    optimized = ortdeform.optimize(
        pytest.importorskip("onnxslim").slim(plainly_exported(model, IMAGE))
    )
    assert plugin_nodes(optimized) == ["DeformAttention"]
    assert_as_eager(model, optimized)


def test_a_grid_in_float64_which_stock_cannot_load():
    def core(value, planes, locations, weights):
        return stacked(value, planes, locations + torch.linspace(0, 0.1, 2), weights)

    graph = plainly_exported(model := Attention(core=core), IMAGE)
    (doubling,) = (n for n in graph.graph.node if n.op_type == "Sub")
    graph.graph.node.insert(
        list(graph.graph.node).index(doubling) + 1,
        onnx.helper.make_node("Cast", ["narrow"], doubling.output, to=onnx.TensorProto.DOUBLE),
    )
    doubling.output[0] = "narrow"
    assert_as_eager(model, ortdeform.optimize(graph))


def test_other_uses_of_grid_sample_are_named(tmp_path):
    model = Function(lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False))
    _, (note,) = optimized_with_notes(plainly_exported(model, IMAGE), tmp_path)
    assert "no weighted sum follows" in note


@pytest.mark.parametrize(("name", "slot"), [("value", 7), ("locations", 5), ("weights", None)])
def test_what_is_read_elsewhere_is_not_fused(name, slot):
    model = Attention(returns=[name])
    node = our_node(optimized := ortdeform.optimize(plainly_exported(model, IMAGE)))
    assert ("softmax" in node.attributes) == (slot is not None)
    inputs = [*node.inputs, None, None, None]
    assert [index for index in (5, 7) if inputs[index] is None] == [slot] * (slot is not None)
    assert_as_eager(model, optimized)


@pytest.mark.parametrize("axis", [-1, 2])
def test_a_softmax_over_other_points_is_not_fused(axis):
    def core(value, planes, locations, weights):
        return stacked(value, planes, locations, (9 * weights).softmax(axis))

    optimized = ortdeform.optimize(plainly_exported(model := Attention(core=core), IMAGE))
    assert "softmax" not in our_node(optimized).attributes
    assert_as_eager(model, optimized)


def test_other_runtimes_keep_the_graph_as_it_is():
    graph = plainly_exported(Attention(), IMAGE)
    assert op_types(ortdeform.optimize(graph, standard=True)) == op_types(graph)


def test_free_sizes_in_the_wrong_places_are_noticed(tmp_path):
    graph = plainly_exported(Attention(), IMAGE, free=True)
    target = [node for node in graph.graph.node if node.op_type == "Concat"][-1]
    target.input.reverse()
    optimized, (note,) = optimized_with_notes(graph, tmp_path)
    assert "one of its free sizes counts both" in note
    assert not plugin_nodes(optimized)


def spoil(graph, random):
    """Change one attribute, small constant or connection, as a fork of the code might."""
    nodes = [node for node in graph.node if node.op_type not in ("Conv", "MatMul")]
    node = nodes[random.integers(len(nodes))]
    if node.op_type == "Constant":
        values = onnx.numpy_helper.to_array(node.attribute[0].t).copy()
        values.flat[: random.integers(1, 3)] += random.choice([-1, 1]).astype(values.dtype)
        node.attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(values))
    elif node.attribute and node.op_type != "Cast" and random.random() < 0.7:
        attribute = node.attribute[random.integers(len(node.attribute))]
        if attribute.ints:
            attribute.ints[:] = random.permutation(attribute.ints)
        elif attribute.type == attribute.INT:
            attribute.i += random.choice([-1, 1])
    elif len(node.input) > 1:
        node.input[:] = random.permutation(node.input)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spoilt_graph_that_runs_keeps_its_results(spelling):
    exported = plainly_exported(SPELLINGS[spelling](), IMAGE).SerializeToString()
    feed, random, compared = {"image": IMAGE.numpy()}, np.random.default_rng(0), 0
    for _ in range(30):
        spoil((graph := onnx.load_from_string(exported)).graph, random)
        optimized = ortdeform.optimize(graph)
        try:
            expected = run_stock(graph, feed)[0]
        except Exception:
            continue
        if np.isfinite(expected).all():
            actual = ortdeform.session(optimized).run(None, feed)[0]
            assert_close(actual, expected, 1e-4 * max(np.abs(expected).max(), 1))
            compared += 1
    assert compared >= 3
