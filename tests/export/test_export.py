import copy
import logging
import sys
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
import torch
import torchvision
from torch import nn
from torch.export import Dim

import ortdeform
from cases import assert_close
from graphs import input_shapes, plugin_nodes, standard_convolutions
from networks import AllOperators, Function, TorchvisionConv, with_random_offsets
from ortdeform_torch import DeformConv2d, DeformRoIPool, ExportError, export

ALL_NODES = 2 * ["DeformConv"] + 2 * ["DeformRoIPool"] + 2 * ["DeformPSRoIPool"]
both_exporters = pytest.mark.parametrize("dynamo", [True, False])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "modèle 1.onnx"


def assert_file_matches(path, model, args, tolerance=1e-4):
    session = ortdeform.session(path)
    feed = dict(zip(input_shapes(session), (tensor.numpy() for tensor in args), strict=True))
    with torch.no_grad():
        expected = torch.utils._pytree.tree_leaves(model.eval()(*args))
    for actual, wanted in zip(session.run(None, feed), expected, strict=True):
        assert_close(actual, wanted.numpy(), tolerance)


@both_exporters
def test_all_operators_with_free_batch_size_and_roi_count(path, dynamo):
    model = AllOperators()
    shapes = {"image": {0: Dim("n"), 2: "h", 3: Dim.DYNAMIC}, "rois": ("r", None)}
    report = export(model, model.example(), path, dynamic_shapes=shapes, dynamo=dynamo)

    assert report.exporter == ("dynamo" if dynamo else "torchscript")
    assert len(report.differences) == 2 + len(ALL_NODES)
    assert list(path.parent.iterdir()) == [path]
    file = onnx.load(path)
    onnx.checker.check_model(file, full_check=True)
    assert plugin_nodes(file) == ALL_NODES
    assert [output.name for output in file.graph.output] == ["pooled", "votes"]
    assert file.ir_version == 9
    assert {o.domain: o.version for o in file.opset_import} == {"": 19, "ortdeform": 1}
    assert b"networks.py" not in path.read_bytes()
    for sizes in [(3, 31, 17, 11), (1, 8, 40, 1), (2, 9, 9, 0)]:
        assert_file_matches(path, model, model.example(*sizes))


@both_exporters
def test_the_model_and_its_arguments_are_left_as_they_were(path, dynamo):
    model = AllOperators().train()
    model.pool.eval()
    model.features.register_forward_pre_hook(lambda module, args: args[0].mul_(2))
    args = model.example()
    state, originals = copy.deepcopy((model.state_dict(), args))
    modes, random_state = [module.training for module in model.modules()], torch.get_rng_state()

    export(model, args, path, dynamo=dynamo)
    torch.testing.assert_close((model.state_dict(), args), (state, originals), rtol=0, atol=0)
    assert [module.training for module in model.modules()] == modes
    assert torch.equal(torch.get_rng_state(), random_state)


@both_exporters
def test_torchvisions_function_with_computed_weights(path, dynamo):
    def convolve(x, offset, weight):
        return torchvision.ops.deform_conv2d(x, offset, 2 * weight, None, (2, 1), (1, 0), (1, 2))

    args = torch.randn(2, 4, 7, 8), torch.randn(2, 24, 4, 6), torch.randn(6, 2, 3, 2)
    batch = {0: Dim.AUTO}
    export(Function(convolve), args, path, dynamo=dynamo, dynamic_shapes=((batch, batch, None),))
    assert plugin_nodes(path) == ["DeformConv"]
    assert_file_matches(path, Function(convolve), (args[0][:1], args[1][:1], args[2]))


@pytest.mark.parametrize(
    ("options", "opset", "ir_version"),
    [
        ({"opset_version": 13}, 13, 9),
        ({"opset_version": 17, "ir_version": 8}, 17, 8),
        ({"opset_version": 21}, 21, 10),
    ],
)
def test_other_versions_on_request(path, options, opset, ir_version):
    export(TorchvisionConv(4), torch.randn(1, 4, 6, 6), path, **options)
    file = onnx.load(path)
    assert {o.domain: o.version for o in file.opset_import} == {"": opset, "ortdeform": 1}
    assert file.ir_version == ir_version


@both_exporters
def test_nested_arguments_keywords_and_names(path, dynamo):
    class Nested(nn.Module):
        def forward(self, pair, extras, *, gain=1.0, unused=None):
            total = gain * (pair[0] + pair[1])
            return [{"boxes": total + extras["boxes"], "none": None}, {"boxes": -total}]

    x = torch.randn(2, 3)
    args, kwargs = ([x, x], {"boxes": x}), {"gain": 3.0, "unused": x}
    axes = {name: [0] for name in ("first", "pair_1", "extras_boxes")}
    export(
        Nested(), args, path, kwargs=kwargs, input_names=["first"], dynamic_axes=axes, dynamo=dynamo
    )

    session = ortdeform.session(path)
    ones = {name: torch.ones(5 if name in axes else 2, 3).numpy() for name in input_shapes(session)}
    first, second = session.run(["boxes_0", "boxes_1"], ones)
    assert (first == 7).all()
    assert (second == -6).all()


@both_exporters
def test_float16_features_with_float32_boxes(path, dynamo):
    model = AllOperators().half()
    image, rois = model.example()
    export(model, (image.half(), rois), path, dynamo=dynamo)
    assert plugin_nodes(path) == ALL_NODES
    assert_file_matches(path, model, (image.half(), rois), 1e-2)


def test_float64_convolution_stays_standard_and_pooling_is_refused(path):
    args = [torch.randn(shape).double() for shape in [(1, 2, 4, 4), (1, 2, 4, 4), (3, 2, 1, 1)]]
    export(Function(torchvision.ops.deform_conv2d), tuple(args), path)
    assert len(standard_convolutions(path)) == 1
    with pytest.raises(ExportError, match=r"DeformRoIPool is in torch\.float64"):
        export(DeformRoIPool(2, 2).double(), (args[0], torch.zeros(1, 5).double()), path)


def test_an_example_with_no_rois_made_in_inference_mode(path):
    model = AllOperators()
    with torch.inference_mode():
        export(model, model.example(count=0), path, dynamic_shapes=(None, {0: "rois"}))
    assert_file_matches(path, model, model.example(count=4))


def test_external_data(path):
    model, x = with_random_offsets(DeformConv2d(16, 16, 3)), torch.randn(1, 16, 6, 6)
    export(model, x, path, external_data=True)
    assert sorted(path.parent.iterdir()) == [path, path.with_name(f"{path.name}.data")]
    assert path.stat().st_size < model.weight.nbytes
    assert_file_matches(path, model, [x])


def test_compiled_and_weight_normalised_models(path):
    with pytest.warns(FutureWarning):
        model = nn.Sequential(nn.utils.weight_norm(nn.Conv2d(2, 2, 1)), TorchvisionConv(2))
    x = torch.randn(1, 2, 5, 5)
    export(torch.compile(model), x, path)
    assert_file_matches(path, model, [x])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dynamic_shapes": {"picture": {0: "n"}}}, r"names \['picture'\], but the arguments are"),
        ({"dynamic_shapes": ({0: "n"},)}, "has 1 entries, but the arguments are"),
        ({"dynamic_shapes": ({4: "n"}, None)}, "Input 'image' of shape .* has no axis 4"),
        ({"dynamic_shapes": ("n", None)}, "has no entry for the tensor 'image'"),
        ({"dynamic_axes": {"picture": [0]}}, r"names \['picture'\], but the inputs and outputs"),
        ({"output_names": ["a", "b", "c"]}, "output_names has 3 names"),
        ({"output_names": ["image"]}, "More than one input or output is named 'image'"),
    ],
)
def test_arguments_that_do_not_fit(path, options, message):
    with pytest.raises(ValueError, match=message):
        export(AllOperators(), AllOperators.example(), path, **options)


def test_results_that_are_no_tensors_and_missing_folders(path):
    with pytest.raises(ExportError, match=r"result\[1\] is of type str"):
        export(Function(lambda x: (x, "cat")), torch.ones(1), path)
    with pytest.raises(ExportError, match="a folder that exists"):
        export(nn.ReLU(), torch.ones(1), path / "model.onnx")


@both_exporters
def test_a_model_whose_train_returns_nothing(path, dynamo):
    class Frozen(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)

    model, x = Frozen(TorchvisionConv(2), nn.Dropout()), torch.randn(1, 2, 5, 5)
    export(model, x, path, dynamo=dynamo)
    assert_file_matches(path, nn.Sequential(*model), [x])


def test_exports_from_two_threads_leave_the_process_as_it_was(tmp_path, capsys, caplog):
    def state():
        return (
            sys.stdout,
            sys.stderr,
            logging.root.manager.disable,
            logging.getLogger("torch").level,
        )

    def speak():
        print("printed")
        logging.getLogger("application").warning("logged")

    def speak_from_another_thread(x):
        if torch.onnx.is_in_onnx_export():
            with ThreadPoolExecutor(1) as other:
                other.submit(speak)
        return x

    def work(dynamo):
        model = nn.Sequential(TorchvisionConv(2), Function(speak_from_another_thread))
        return export(model, torch.ones(1, 2, 5, 5), tmp_path / f"{dynamo}.onnx", dynamo=dynamo)

    before = state()
    with ThreadPoolExecutor(2) as pool:
        exporters = [report.exporter for report in pool.map(work, [True, False])]
    assert (exporters, state()) == (["dynamo", "torchscript"], before)
    assert ("printed" in capsys.readouterr().out, "logged" in caplog.text) == (True, True)
