"""Resident memory over many runs, and over many opened sessions. Linux only."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import typer

from ortdeform import session
from ortdeform.bench.layers import read_layers
from ortdeform.bench.poolings import POOLINGS, Pooling
from ortdeform.bench.report import print_markdown
from ortdeform.bench.timing import describe_machine, timing_options
from ortdeform.graph.helpers.single_node import single_node_model
from scaling import Job, resident_bytes

_QUARTERS = 4


def make_model(job: Job, **attributes: int) -> tuple[bytes, dict[str, Any]]:
    inputs = job.random_inputs()
    op_type = job.op_type if isinstance(job, Pooling) else "DeformConv"
    model = single_node_model(op_type, inputs, job.attributes() | attributes, constants={"W"})
    feed = {value.name: inputs[value.name] for value in model.graph.input}
    return model.SerializeToString(), feed


def megabytes(step: Callable[[], object], count: int) -> list[str]:
    readings = []
    for _ in range(_QUARTERS):
        for _ in range(count // _QUARTERS):
            step()
        readings.append(f"{resident_bytes() / 1e6:.1f}")
    return readings


def main(runs: int = 100_000, sessions: int = 1000, threads: int = 2) -> None:
    layer, options = read_layers()[-1], timing_options(threads)
    models = [make_model(layer), make_model(layer, int8=1)]
    models += [make_model(replace(pooling, rois=4)) for pooling in (POOLINGS[0], POOLINGS[-1])]
    in_turn = itertools.cycle(models)
    opened = itertools.cycle([(session(model, options), feed) for model, feed in models])

    def run() -> None:
        running, feed = next(opened)
        running.run(None, feed)

    def open_and_run() -> None:
        model, feed = next(in_turn)
        session(model, options).run(None, feed)

    rows = [
        [f"{runs:,} runs", *megabytes(run, runs)],
        [f"{sessions:,} sessions", *megabytes(open_and_run, sessions)],
    ]
    print_markdown(describe_machine(threads), ["MB after", "25%", "50%", "75%", "All"], rows)


if __name__ == "__main__":
    typer.run(main)
