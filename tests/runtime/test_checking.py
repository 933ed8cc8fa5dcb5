"""The trial before a GPU's first session, and `ortdeform check`. The emulator is the GPU."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from typer.testing import CliRunner

import ortdeform
from cases import Case, assert_close, simple_case
from emulator import LARGE, ROOT, with_planted_fault
from ortdeform import _kernels
from ortdeform.checking import command, first_session
from ortdeform.checking.cases import device_cases
from ortdeform.cli import app
from ortdeform.operators import OPERATORS
from ortdeform.runtime import providers
from ortdeform.runtime.providers import CPU, CUDA

REAL_SESSION = onnxruntime.InferenceSession


class StandIn:
    """ONNX Runtime with a CUDA provider. A trial's nodes go to `run_node`, others to the CPU."""

    def __init__(self, monkeypatch, run_node):
        self.run_node, self.ran, self.has_libraries, self.are_libraries_installed = (
            run_node,
            [],
            False,
            True,
        )
        kernels = SimpleNamespace(cuda_architectures="90", cuda_problem=lambda device: "")
        monkeypatch.setattr(providers, "_kernels", kernels)
        monkeypatch.setattr(providers, "_started_devices", set())
        monkeypatch.setattr(first_session, "_passed", set())
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
        monkeypatch.setattr(onnxruntime, "InferenceSession", self.open)
        monkeypatch.setattr(onnxruntime, "preload_dlls", self.preload, raising=False)

    def preload(self):
        self.has_libraries = self.are_libraries_installed

    def open(self, model, options, asked, *_, **others):
        name, settings = asked[0] if isinstance(asked[0], tuple) else (asked[0], {})
        if name != CUDA or not self.has_libraries:
            return REAL_SESSION(model, options, [CPU], **others)
        if (
            isinstance(model, bytes)
            and (graph := onnx.load_from_string(model).graph).name != "Relu"
        ):
            with contextlib.suppress(RuntimeError):
                options.get_session_config_entry("session.disable_cpu_ep_fallback")
                return SimpleNamespace(run=lambda _, feed: self.run(graph, feed, settings))
        opened = REAL_SESSION(model, options, [CPU], **others)
        opened.get_providers = lambda: [CUDA, CPU]
        return opened

    def run(self, graph, feed, settings):
        stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        results = []
        for node in graph.node:
            inputs = {name: feed.get(name, stored.get(name)) for name in node.input}
            attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            case = Case(node.op_type, inputs, attributes, tuple(stored))
            self.ran.append((node.op_type, settings["device_id"], settings["use_tf32"]))
            results.append(self.run_node(case, tf32=bool(settings["use_tf32"])))
        return results


def on_the_cpu(case, tf32):
    return getattr(_kernels, case.op_type)(case.attributes)(list(case.inputs.values()))


def cuda_session(op_type, **settings):
    return ortdeform.session(simple_case(op_type).model(), providers=[(CUDA, settings)])


@pytest.mark.parametrize("op_type", OPERATORS)
def test_the_kernels_pass_their_trial(monkeypatch, emulator, op_type):
    gpu = StandIn(monkeypatch, lambda case, tf32: emulator.run(case, LARGE, tf32))
    case = simple_case(op_type)
    assert_close(cuda_session(op_type).run(None, case.feed())[0], case.eager())
    assert set(gpu.ran) == {(op_type, 0, 1)}


def test_each_device_and_setting_is_tried_once(monkeypatch):
    gpu = StandIn(monkeypatch, on_the_cpu)
    for settings in 2 * [{}, {"device_id": "1"}, {"use_tf32": "0"}]:
        cuda_session("DeformConvV3", **settings)
    count = sum(case.op_type == "DeformConvV3" for case in device_cases())
    assert [tried[1:] for tried in gpu.ran] == count * [(0, 1)] + count * [(1, 1)] + count * [
        (0, 0)
    ]


@pytest.mark.parametrize("fault", [1.02, np.nan, RuntimeError("an illegal memory access")])
def test_a_fault_is_an_error_each_time(monkeypatch, fault):
    def faulty(case, tf32):
        if isinstance(fault, Exception):
            raise fault
        result = on_the_cpu(case, tf32)
        return result * fault if result.dtype == np.float16 else result

    StandIn(monkeypatch, faulty)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"GPU 0.*optimize --standard"):
            cuda_session("DeformRoIPool")


@pytest.mark.slow
def test_a_fault_that_is_planted_in_the_largest_tile_alone(monkeypatch, tmp_path):
    right, wrong = "sums[p / 2][c / 2]", "sums[p / 2][p == 7 && c == 15 ? 0 : c / 2]"
    with with_planted_fault(tmp_path, "ops/cuda/conv/products.h", right, wrong) as faulty:
        StandIn(monkeypatch, lambda case, tf32: faulty.run(case, LARGE, tf32))
        with pytest.raises(ValueError, match=r"DeformConv \(tile 4\) differs from the CPU's"):
            cuda_session("DeformConv")


def test_a_provider_without_its_libraries_is_a_problem(monkeypatch):
    gpu = StandIn(monkeypatch, on_the_cpu)
    gpu.are_libraries_installed = False
    assert "did not start" in ortdeform.info().cuda_problem
    with pytest.raises(ValueError, match=r"`gpu` extra, and driver 580"):
        cuda_session("DeformConv")
    gpu.are_libraries_installed = True
    assert ortdeform.info().cuda_problem is None


@pytest.mark.parametrize(("provider", "most"), [("cuda", 1), ("cpu", 2)])
def test_a_detector_on_a_gpu_runs_one_picture_at_a_time(monkeypatch, provider, most):
    StandIn(monkeypatch, on_the_cpu)
    detector = ortdeform.Detector(ROOT / "tests/stored/detector.onnx", provider=provider)
    run, running, counts = detector.session.run, [], []
    both_in = threading.Barrier(most, timeout=60)

    def counted(*arguments):
        running.append(None)
        both_in.wait()
        time.sleep(0.05)
        counts.append(len(running))
        running.pop()
        return run(*arguments)

    detector.session.run = counted
    with ThreadPoolExecutor(2) as pool:
        assert all(len(found.boxes) for found in pool.map(detector, [np.ones((9, 9, 3))] * 2))
    assert max(counts) == most


def test_the_command_reports_each_instruction_set():
    result = CliRunner().invoke(app, ["check"], catch_exceptions=False)
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "All passed.")
    (header,) = (line for line in result.stdout.splitlines() if "Error; milliseconds" in line)
    assert all(name in header for name in ortdeform.info().instruction_sets)
    assert all(f"| {name}, " in result.stdout for name in (*OPERATORS, "Linear"))


def test_the_command_names_what_fails_on_a_gpu(monkeypatch):
    monkeypatch.setattr(command, "device_cases", lambda: device_cases()[-2:])
    monkeypatch.setattr(command, "cpu_cases", list)
    StandIn(monkeypatch, lambda case, tf32: on_the_cpu(case, tf32) + tf32)
    result = CliRunner().invoke(app, ["check", "--device", "1"], catch_exceptions=False)
    failures = [line for line in result.stdout.splitlines() if "it is off by" in line]
    assert (result.exit_code, len(failures)) == (1, 2)
    assert all("on GPU 1, TF32" in line for line in failures)
