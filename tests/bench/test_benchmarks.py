"""The benchmarks check their engines' outputs, so running them small is a test too."""

import pytest

import gpu_network
import gpu_timing
from ortdeform.bench.poolings import POOLINGS


def test_the_gpu_script_times_each_engine_on_each_layer(monkeypatch):
    tables = {}
    monkeypatch.setattr(gpu_timing, "print_comparison", tables.__setitem__)
    gpu_timing.main(rehearse=True)
    peers = {
        "Convolution": {"torchvision", "plain Conv"},
        "Sessions": {"ONNX Runtime"},
        "Pooling": {"torchvision"},
        "Attention and DCNv3": {"grid_sample"},
    }
    assert {"Convolution, batch 8, TF32", "Sessions, batch 1, float16"} < tables.keys()
    assert len(tables["Pooling, float32"]) == len(POOLINGS)
    for title, rows in tables.items():
        assert len(rows) >= 3
        for times in rows.values():
            assert times.keys() == {"ortdeform", *peers[title.partition(",")[0]]}
            assert all(0 < seconds < float("inf") for seconds in times.values())


@pytest.mark.slow
def test_the_gpu_script_times_a_whole_network(monkeypatch):
    tables = {}
    monkeypatch.setattr(gpu_network, "print_comparison", tables.__setitem__)
    gpu_network.main(rehearse=True)
    rows = tables["ResNet-50 with DCNv2"].values()
    assert [list(times)[1] for times in rows] == ["ONNX Runtime", *["torchvision"] * 3]


def test_the_gpu_script_does_not_time_a_wrong_kernel(monkeypatch):
    right = gpu_timing.Rehearsal.kernel

    def wrong(*settings):
        return lambda inputs: 1.01 * right(*settings)(inputs)

    monkeypatch.setattr(gpu_timing.Rehearsal, "kernel", staticmethod(wrong))
    with pytest.raises(ValueError, match=r"ortdeform is off by .* in float32"):
        gpu_timing.main(rehearse=True)
