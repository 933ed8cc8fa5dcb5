import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnxruntime
import pytest
from packaging.version import Version

import ortdeform
from cases import assert_close, simple_conv
from graphs import op_types
from ortdeform.runtime import providers as provider_rules

CASE = simple_conv(constants=("W", "B"))


def assert_runs(session):
    assert type(session) is onnxruntime.InferenceSession
    assert_close(session.run(None, CASE.feed())[0], CASE.eager())


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def domains_run(model, folder, **arguments):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "as-run.onnx")
    assert_runs(ortdeform.session(model, options, **arguments))
    return [node.domain for node in onnx.load(folder / "as-run.onnx").graph.node]


@pytest.mark.parametrize("domain", ["", "ortdeform"])
@pytest.mark.parametrize("external", [False, True])
def test_takes_a_path_bytes_or_a_proto(tmp_path, domain, external):
    model, path = CASE.model(domain=domain), tmp_path / "modèle 1.onnx"
    onnx.save(CASE.model(domain=domain), path, save_as_external_data=external, size_threshold=0)
    for source in (path, str(path), model, model.SerializeToString(), ortdeform.optimize(path)):
        assert domains_run(source, tmp_path) == ["ortdeform"]


def test_options_can_be_used_again():
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(ortdeform.library_path())
    sessions = [ortdeform.session(CASE.model(), options) for _ in range(3)]
    del options
    for session in sessions:
        assert_runs(session)


def test_a_provider_that_is_not_there_is_an_error():
    with pytest.raises(ValueError, match="ROCMExecutionProvider is not in this ONNX Runtime"):
        ortdeform.session(CASE.model(), providers=["ROCMExecutionProvider", "CPUExecutionProvider"])


def test_a_listed_provider_that_does_not_start_is_an_error(monkeypatch):
    listed = ["CoreMLExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    with (
        pytest.raises(ValueError, match="CoreMLExecutionProvider did not start"),
        pytest.warns(UserWarning, match="not in available provider names"),
    ):
        ortdeform.session(CASE.model(), providers=[(listed[0], {})])


@pytest.mark.skipif(
    "AzureExecutionProvider" not in onnxruntime.get_available_providers(),
    reason="Azure's provider stands in for one that the plugin has no kernels for",
)
@pytest.mark.parametrize("domain", ["", "ortdeform"])
def test_a_provider_without_our_kernels_gets_standard_nodes(tmp_path, monkeypatch, caplog, domain):
    model, providers = CASE.model(domain=domain), ["AzureExecutionProvider", "CPUExecutionProvider"]
    assert domains_run(model, tmp_path, providers=providers) == ["ortdeform"]
    assert not caplog.text

    monkeypatch.setattr(provider_rules, "_PASSIVE_PROVIDERS", set())
    assert domains_run(model, tmp_path, providers=providers) == [""]
    assert "no kernels for AzureExecutionProvider" in caplog.text


@pytest.mark.parametrize("content", [b"", b"hello", CASE.model().SerializeToString()[:200]])
def test_a_file_that_is_no_model(tmp_path, content):
    path = tmp_path / "broken.onnx"
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"broken\.onnx is not an ONNX model"):
        ortdeform.session(path)


def test_the_library_exports_only_its_entry_points_and_does_not_link_to_onnx_runtime():
    if not (sys.platform == "linux" and shutil.which("nm")):
        pytest.skip("It needs Linux and binutils")
    path = ortdeform.library_path()
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", path], text=True)
    assert symbols.split() == ["OrtDeformExpectThreads", "RegisterCustomOps"]
    assert "onnxruntime" not in subprocess.check_output(["readelf", "-d", path], text=True)


def test_pytorch_is_never_imported(tmp_path):
    onnx.save(CASE.model(domain=""), tmp_path / "model.onnx")
    result = run_python(
        "import sys, json, ortdeform, ortdeform.cli\n"
        f"ortdeform.session({str(tmp_path / 'model.onnx')!r}), ortdeform.info()\n"
        "print(json.dumps([name for name in sys.modules if name.startswith('torch')]))"
    )
    assert json.loads(result.stdout) == []


def test_without_onnx_runtime_the_error_names_the_extras(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert ortdeform.info().onnxruntime is None
    with pytest.raises(ModuleNotFoundError, match=r"ortdeform\[cpu\].*ortdeform\[gpu\]"):
        ortdeform.session(CASE.model())


def test_info(isa):
    info = ortdeform.info()
    assert info.instruction_set == isa
    assert info.onnxruntime == onnxruntime.__version__
    assert Path(info.library).is_file()


def test_the_command_line_says_which_extra_is_missing():
    result = run_python(
        "import sys; sys.modules['torch'] = None\nfrom ortdeform.cli import app; app(['demo'])"
    )
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    assert "ortdeform[torch]" in result.stderr


def test_asking_for_cuda_where_it_is_not_usable_says_why():
    if not ortdeform.info().cuda_problem:
        pytest.skip("CUDA is usable here")
    reasons = "the `gpu` extra|no NVIDIA driver|cudaError|did not start"
    with pytest.raises(ValueError, match=f"CUDAExecutionProvider .*({reasons})"):
        ortdeform.session(CASE.model(), providers=["CUDAExecutionProvider", "CPUExecutionProvider"])


@pytest.mark.parametrize(
    ("architectures", "version", "has_kernels"),
    [("90", "1.18.0", True), ("90", "1.17.3", False), ("", "1.32.0", False)],
)
def test_cuda_gets_our_nodes_only_if_it_has_our_kernels(
    monkeypatch, architectures, version, has_kernels
):
    asked = []
    kernels = SimpleNamespace(cuda_architectures=architectures, cuda_problem=asked.append)
    monkeypatch.setattr(provider_rules, "_started_devices", {3})
    monkeypatch.setattr(provider_rules, "_kernels", kernels)
    runtime = SimpleNamespace(
        __version__=version, get_available_providers=lambda: [provider_rules.CUDA]
    )
    request = provider_rules.ProviderRequest(runtime, [provider_rules.CUDA], [{"device_id": "3"}])
    assert request.has_plugin_kernels() == has_kernels
    assert asked == ([3] if has_kernels else [])


def test_a_model_that_onnx_runtime_saved_opens_again(tmp_path):
    case, options = simple_conv(), onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    ortdeform.session(case.model(domain=""), options)
    assert_close(ortdeform.session(tmp_path / "saved.onnx").run(None, case.feed())[0], case.eager())


@pytest.mark.parametrize("own_choice", [{}, {"disabled_optimizers": set()}])
def test_a_slow_fusion_is_avoided_unless_the_caller_chooses(own_choice, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["" : 19]>
        norm (float[1, 3, 2] x, float[1, 3, 2] y) => (float[1, 3, 2] z)
        <float[2] gain = {1, 2}, float[2] bias = {3, 4}>
        { sum = Add (x, y)  z = LayerNormalization (sum, gain, bias) }""")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path := tmp_path / "as-run.onnx")
    ortdeform.session(model, options, **own_choice)
    is_fast = Version(onnxruntime.__version__) < Version("1.30")
    assert ("SkipLayerNormalization" in op_types(path)) == (is_fast or bool(own_choice))
