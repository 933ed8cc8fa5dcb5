"""The plugin in a process that lives long, is busy, and runs short of memory."""

import gc
import multiprocessing
import re
import resource
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import ortdeform
from cases import (
    RANDOM_CASES,
    assert_close,
    run_in_session,
    simple_case,
    simple_conv,
    simple_pooling,
)


def with_free_sizes(case):
    model = case.model()
    for value in model.graph.input:
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            size.dim_param = f"{value.name}_{axis}"
    return model


@pytest.mark.parametrize("int8", [0, 1])
def test_one_session_takes_changing_sizes_from_many_threads(int8):
    def sized(batch, *size):
        case = simple_conv(batch=batch, size=size, group_inputs=32, constants=("W", "B"))
        return case.with_attributes(int8=int8)

    first = sized(1, 3, 3)
    constants = {name: first.inputs[name] for name in first.constants}
    cases = [
        sized(n % 3 + 1, 1 + 7 * n % 40, 1 + 11 * n % 50).with_inputs(**constants)
        for n in range(24)
    ]
    session = ortdeform.session(with_free_sizes(first))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda case: session.run(None, case.feed())[0], cases))
    for case, result in zip(cases, results, strict=True):
        np.testing.assert_array_equal(result, run_in_session(case))


def test_sessions_open_and_close_on_many_threads():
    cases = [make(seed) for seed in range(20) for make in RANDOM_CASES.values()]
    survivor = ortdeform.session(cases[0].model())
    with ThreadPoolExecutor(8) as pool:
        for case, result in zip(cases, pool.map(run_in_session, cases), strict=True):
            assert_close(result, case.eager())
    gc.collect()
    assert_close(survivor.run(None, cases[0].feed())[0], cases[0].eager())


@pytest.mark.parametrize("step", [1, -1], ids=["ours first", "theirs first"])
def test_beside_onnxruntime_extensions(step):
    extensions = pytest.importorskip("onnxruntime_extensions")
    case, options = simple_conv(), onnxruntime.SessionOptions()
    for library in [ortdeform.library_path(), extensions.get_library_path()][::step]:
        options.register_custom_ops_library(library)
    model = case.model()
    model.opset_import.add(domain="ai.onnx.contrib", version=1)
    model.graph.node.append(helper.make_node("StringUpper", ["a"], ["b"], domain="ai.onnx.contrib"))
    for values, name in ((model.graph.input, "a"), (model.graph.output, "b")):
        values.append(helper.make_tensor_value_info(name, helper.TensorProto.STRING, [1]))
    output, text = ortdeform.session(model, options).run(None, {**case.feed(), "a": ["deform"]})
    assert_close(output, case.eager())
    assert text.tolist() == ["DEFORM"]


def cap(megabytes):
    """From here on, the process may grow by that much, and compute for half a minute."""
    size = 1024 * int(re.findall(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    resource.setrlimit(resource.RLIMIT_AS, (size + megabytes * 2**20, resource.RLIM_INFINITY))
    seconds = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 30
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, resource.RLIM_INFINITY))


def one_thread():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return options


def refuse_the_absurd():
    conv, roi, psroi = map(simple_case, ["DeformConv", "DeformRoIPool", "DeformPSRoIPool"])
    many_rois = {
        "X": np.zeros((1, 4096, 1, 1), np.float32),
        "rois": np.zeros((4096, 5), np.float32),
    }
    cap(300)
    for case in (
        *(conv.with_attributes(strides=[stride, 1]) for stride in (0, -1, 2**62)),
        *(conv.with_attributes(pads=[pad] * 4) for pad in (-1, 65536, 2**40)),
        conv.with_attributes(dilations=[65536] * 2),
        conv.with_attributes(group=2**24, offset_group=2**24),
        roi.with_attributes(sampling_ratio=10**6),
        roi.with_attributes(pooled_height=2**31),
        roi.with_inputs(**many_rois, offset=None).with_attributes(
            pooled_height=1024, pooled_width=1024
        ),
        psroi.with_attributes(output_dim=2**24, group_size=1024),
        psroi.with_attributes(sample_per_part=10**6),
    ):
        with pytest.raises(Exception, match=f"{case.op_type}: .*, expected"):
            ortdeform.session(case.model(), one_thread()).run(None, case.feed())


def run_out_of_memory():
    conv = simple_conv(batch=1, strides=[2000, 2000], constants=("W",))
    pooling = simple_pooling("DeformRoIPool").with_inputs(offset=None)
    too_large = [
        # Its scratch memory is a copy of X, and then its output is too large.
        {"X": np.zeros((1, 6, 2000, 2000), np.float32)},
        {"rois": np.zeros((10**6, 5), np.float32)},
    ]
    sessions = [ortdeform.session(with_free_sizes(case), one_thread()) for case in (conv, pooling)]
    expected = [case.eager() for case in (conv, pooling)]
    cap(60)
    for case, session, inputs, result in zip(
        (conv, pooling), sessions, too_large, expected, strict=True
    ):
        with pytest.raises(Exception, match=r"Failed to allocate|out of memory|bad_alloc"):
            session.run(None, case.with_inputs(**inputs).feed())
        assert_close(session.run(None, case.feed())[0], result)


@pytest.mark.parametrize("trial", [refuse_the_absurd, run_out_of_memory])
def test_under_a_cap_on_memory_and_time(trial):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
        fresh_process.submit(trial).result()
