"""Scratch memory, and how time and memory grow with the job. Linux only."""

import ctypes
import multiprocessing
import re
from dataclasses import replace
from pathlib import Path

import typer

from ortdeform import session
from ortdeform.bench.engines import Engine, session_engine, stock_engine
from ortdeform.bench.layers import Layer, read_layers
from ortdeform.bench.poolings import POOLINGS, Pooling
from ortdeform.bench.report import print_markdown
from ortdeform.bench.timing import best_times, describe_machine, timing_options
from ortdeform.graph.helpers.single_node import single_node_model

Job = Layer | Pooling


def make_engine(job: Job, threads: int, stock: bool = False) -> Engine:
    inputs = job.random_inputs()
    op_type = job.op_type if isinstance(job, Pooling) else "DeformConv"
    domain = "" if stock else "ortdeform"
    model = single_node_model(op_type, inputs, job.attributes(), domain=domain, constants={"W"})
    if stock:
        return stock_engine(model, inputs, threads)
    return session_engine(session(model, timing_options(threads)), inputs)


def resident_bytes(process: int | str = "self", field: str = "VmRSS") -> int:
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])


def peak_resident_bytes() -> int:
    return resident_bytes(field="VmHWM")


def first_run_bytes(job: Job, threads: int, stock: bool) -> tuple[int, int]:
    """What the first run adds to the process at its peak, and how much of that is the output."""
    engine = make_engine(job, threads, stock)
    ctypes.CDLL(None).malloc_trim(0)  # Or the run would reuse freed pages unseen.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = peak_resident_bytes()
    output = engine()
    return peak_resident_bytes() - before, output.nbytes


def memory(job: Job, threads: int, stock: bool = False) -> tuple[int, int]:
    with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
        return fresh_process.apply(first_run_bytes, (job, threads, stock))


def growth(name: str, small: Job, large: Job, threads: int) -> list[str]:
    times = best_times({"small": make_engine(small, threads), "large": make_engine(large, threads)})
    memory_ratio = memory(large, threads)[0] / memory(small, threads)[0]
    return [name, f"{times['large'] / times['small']:.1f}x", f"{memory_ratio:.1f}x"]


def main(threads: int = 2) -> None:
    print(describe_machine(threads))
    layers = {layer.name: layer for layer in read_layers()}
    large = replace(layers["birefnet_k7"], height=256, width=256)
    peaks = {
        name: memory(large, threads, name != "ortdeform") for name in ("ortdeform", "ONNX Runtime")
    }
    rows = [[name, f"{(peak - output) / 1e6:.0f}"] for name, (peak, output) in peaks.items()]
    print_markdown("Scratch memory of birefnet_k7 at 256 x 256", ["", "MB"], rows)

    jobs: list[tuple[str, Job, Job]] = []
    for layer in (layers["r50_c4"], layers["edvr"]):
        wider = replace(layer, height=2 * layer.height, width=5 * layer.width)
        jobs += [
            (f"{layer.name}: pixels", layer, wider),
            (f"{layer.name}: batch", layer, replace(layer, batch=10)),
        ]
    jobs += [
        (f"{p.name}: RoIs", p, replace(p, rois=10 * p.rois)) for p in (POOLINGS[0], POOLINGS[4])
    ]
    print_markdown(
        "Ten times the job", ["", "Time", "Memory"], [growth(*job, threads) for job in jobs]
    )


if __name__ == "__main__":
    typer.run(main)
