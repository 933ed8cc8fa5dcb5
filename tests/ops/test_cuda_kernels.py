"""What is particular to the CUDA kernels. The shared parity and odd-input tests run them too."""

import functools

import numpy as np
import pytest

from cases import RANDOM_CASES, assert_close, conv_case, simple_conv, simple_pooling
from emulator import LARGE, TURING, CrashError, Device, with_planted_fault
from gpu import run_in_cuda_session, run_on_tensors
from ortdeform.bench.layers import read_layers
from ortdeform.operators import POOLINGS

# Samples, and with TF32 weights too, are rounded to 11 bits before they are multiplied, and a
# float16 result is rounded again. The cases' outputs are of order 1.
ROUNDED_TOLERANCE = 5e-3

# Each leaves a ragged tile in pixels, in output channels and in depth.
RAGGED = {
    "few outputs": {"group_inputs": 21, "group_outputs": 37},
    "more outputs": {"group_inputs": 96, "group_outputs": 77},
    "many outputs": {"group_inputs": 70, "group_outputs": 290, "size": [9, 11]},
    "whole lines, many rounds": {"group_inputs": 128, "kernel": [5, 4], "pads": [2] * 4},
    "groups": {"group": 3, "group_inputs": 20, "group_outputs": 17, "offset_group": 2},
    "direct": {"group": 19, "group_inputs": 4, "group_outputs": 4, "size": [6, 11]},
    "direct, eight to a group": {"group": 9, "group_inputs": 8, "group_outputs": 8},
    "bundles of 8 channels": {"group": 8, "group_inputs": 8, "group_outputs": 8, "offset_group": 2},
    "bundles of 16 channels": {"group": 8, "group_inputs": 16, "group_outputs": 16},
    "bundles of 32 channels": {"group": 4, "group_inputs": 32, "group_outputs": 32},
    "narrow offset groups": {"group_inputs": 48, "group_outputs": 20, "offset_group": 6},
}
GPUS = {"H100": LARGE, "A10": Device(72, 99 << 10, True), "T4": Device(40, 64 << 10, False)}
TILES = [(64, 64), (64, 128), (64, 256), (128, 128), (128, 256)]  # Pixels, channels.


def check_float16(run, case):
    case = case.astype(np.float16)
    actual = run(case)
    assert actual.dtype == np.float16
    assert_close(actual.astype(np.float32), case.astype(np.float32).eager(), ROUNDED_TOLERANCE)


def check_tensor_cores(run, case):
    assert_close(run(case, tf32=True), case.eager(), ROUNDED_TOLERANCE)
    check_float16(run, case)


@pytest.fixture
def run_tiled(run_cuda):
    if run_cuda is run_in_cuda_session:
        pytest.skip("A session chooses its own tiles")

    def run(case, **options):
        try:
            return run_cuda(case, **options)
        except ValueError as error:
            if "shared memory" in str(error) and run_cuda is run_on_tensors:
                pytest.skip("This GPU has no room for the tile")
            raise

    return run


@pytest.mark.parametrize("shape", RAGGED)
def test_ragged_tiles_in_each_precision(run_cuda, shape):
    case = simple_conv(**RAGGED[shape])
    assert_close(run_cuda(case), case.eager())
    check_tensor_cores(run_cuda, case)


@pytest.mark.parametrize("splits", [1, 4])
@pytest.mark.parametrize("tile", TILES, ids=str)
def test_ragged_tiles_of_each_size(run_tiled, tile, splits):
    case = simple_conv(group_inputs=40, group_outputs=tile[1] + 13, size=[7, 11])
    run = functools.partial(run_tiled, tiling=(*tile, splits))
    if tile != (128, 256):  # Only the tensor cores have that one.
        assert_close(run(case), case.eager())
    check_tensor_cores(run, case)


@pytest.mark.parametrize(
    ("tiling", "message"),
    [((64, 48, 1), "no tile of 64 by 48"), ((64, 64, 0), "splits"), ((64, 64, 99), "splits")],
)
def test_a_tiling_that_cannot_run_is_refused(run_tiled, tiling, message):
    with pytest.raises(ValueError, match=message):
        run_tiled(simple_conv(), tiling=tiling)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("op_type", RANDOM_CASES)
def test_random_nodes_in_float16(run_cuda, op_type, seed):
    check_float16(run_cuda, RANDOM_CASES[op_type](seed))


@pytest.mark.parametrize("seed", range(60))
def test_random_convolutions_in_tf32(run_cuda, seed):
    case = conv_case(seed)
    assert_close(run_cuda(case, tf32=True), case.eager(), ROUNDED_TOLERANCE)


def test_tf32_is_used_exactly_when_allowed_and_is_unbiased(run_cuda):
    case = simple_conv(group_inputs=64, has_bias=False, has_mask=False)
    case = case.with_inputs(X=np.abs(case.inputs["X"]), W=np.abs(case.inputs["W"]))
    expected = case.eager()
    assert_close(run_cuda(case), expected, 5e-5)
    error = run_cuda(case, tf32=True) - expected
    assert np.abs(error).max() > 2e-4
    assert abs(error.sum() / expected.sum()) < 5e-5  # Truncation would give 7e-4.


@pytest.mark.parametrize("batch", [1, 8])
@pytest.mark.parametrize("device", GPUS)
def test_the_waves_of_wide_layers_are_full(emulator, device, batch):
    """The top of a pyramid, with 77 pixels, has too little work to fill an H100 in any way."""
    layers = [layer for layer in read_layers() if layer.group == 1 and layer.out_channels >= 128]
    assert len(layers) == 7
    for layer in layers:
        pixels = batch * layer.height * layer.width
        weights = [layer.out_channels, layer.in_channels, layer.kernel, layer.kernel]
        if (device, pixels) != ("H100", 77):
            plans = emulator.plans(GPUS[device], layer.attributes(), weights, pixels)
            assert min(plan[-1] for plan in plans) >= 0.8, (layer.name, plans)


def test_a_device_without_tf32_or_much_shared_memory(emulator):
    case = simple_conv(**RAGGED["many outputs"])
    assert_close(emulator.run(case, TURING, tf32=True), case.eager())


@pytest.mark.parametrize("index", [2, 1e6, np.inf, np.nan])
@pytest.mark.parametrize("op_type", POOLINGS)
def test_a_batch_index_past_the_batch_gives_nan_for_that_roi(run_cuda, op_type, index):
    case = simple_pooling(op_type)
    rois, expected = case.inputs["rois"].copy(), case.eager()
    rois[1, 0], expected[1] = index, np.nan
    assert_close(run_cuda(case.with_inputs(rois=rois)), expected)
    no_images = run_cuda(case.with_inputs(X=case.inputs["X"][:0]))
    assert np.isnan(no_images).all()


def test_shapes_are_validated_as_on_the_cpu(run_cuda):
    case = simple_conv()
    with pytest.raises(Exception, match=r"DeformConv: mask has shape \[1, 9, 7, 9\], expected"):
        run_cuda(case.with_inputs(mask=case.inputs["mask"][:1]))


@pytest.mark.parametrize(
    "settings",
    [
        {"group_inputs": 32, "group_outputs": 32},
        {"group": 32, "group_inputs": 1, "group_outputs": 1},
    ],
    ids=["matrix product", "direct"],
)
def test_the_far_end_of_a_convolution_past_2_to_the_31(emulator, settings):
    case = simple_conv(**settings, batch=4, size=[8, 8], constants=("W",)).astype(np.float16)
    rows = dict.fromkeys(["X", "offset", "mask"], 2**21)
    assert rows["offset"] * case.inputs["offset"][0].size > 2**31
    last = emulator.run(case, rows=rows, last_blocks=4).astype(np.float32)
    assert_close(last, case.astype(np.float32).eager()[-1:], ROUNDED_TOLERANCE)


def test_the_far_end_of_a_pooling_past_2_to_the_31(emulator):
    case, batch = simple_pooling("DeformRoIPool"), 2**22
    assert batch * case.inputs["X"][0].size > 2**31
    rois = case.inputs["rois"] + np.float32([batch - 2, 0, 0, 0, 0])
    assert_close(emulator.run(case.with_inputs(rois=rois), rows={"X": batch}), case.eager())


@pytest.mark.slow
def test_the_emulator_catches_an_off_by_one_in_a_tile_bound(emulator, tmp_path):
    right, wrong = "channel < channels_", "channel <= channels_"
    with (
        with_planted_fault(tmp_path, "ops/cuda/conv/gemm_kernel.h", right, wrong) as faulty,
        pytest.raises(CrashError),
    ):
        faulty.run(simple_conv(**RAGGED["few outputs"]))
