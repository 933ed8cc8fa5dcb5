"""A user's model: its time with and without the plugin, and each deformable node's share."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..graph import for_other_runtimes
from ..library import import_onnxruntime
from ..operators import OPERATORS
from ..runtime.providers import Provider
from ..runtime.sessions import open_rewritten, session
from .report import milliseconds, print_markdown, with_progress
from .timing import best_times, timing_options

_DEFAULT_SIZE = 512
_PROFILED_RUNS = 5
_NUMPY_TYPES = {"float": "float32", "double": "float64"}

Feed = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class NodeTime:
    name: str
    op_type: str
    seconds: float
    share: float
    """Of the time in all nodes."""


@dataclass(frozen=True)
class ModelTimes:
    inputs: Mapping[str, tuple[int, ...]]
    with_plugin: float
    without_plugin: float | None
    """None if ONNX Runtime cannot run the model alone."""
    nodes: list[NodeTime]

    def print(self) -> None:
        print(
            "Inputs:", ", ".join(f"{name!r} {list(shape)}" for name, shape in self.inputs.items())
        )
        stock = self.without_plugin
        rows = [
            [
                "With the plugin",
                milliseconds(self.with_plugin),
                f"{stock / self.with_plugin:.2f}x" if stock else "",
            ],
            ["Without it", milliseconds(stock) or "cannot run", ""],
        ]
        print_markdown("The model", ["", "Milliseconds", "Speed-up"], rows)
        print_markdown(
            "Its deformable nodes",
            ["Node", "Operator", "Milliseconds", "Share"],
            ([n.name, n.op_type, milliseconds(n.seconds), f"{n.share:.1%}"] for n in self.nodes),
        )


def time_model(
    path: Path, input_specs: Iterable[str], providers: Sequence[Provider], threads: int, rounds: int
) -> ModelTimes:
    """Each of `input_specs` is `NAME=1x3x608x800` for random values, or `NAME=FILE.npy`."""
    ours = session(path, timing_options(threads), providers)
    feed = _make_feed(ours.get_inputs(), input_specs)
    engines = {"with": lambda: ours.run(None, feed)}
    if stock := _open_without_plugin(path, providers, threads):
        engines["without"] = lambda: stock.run(None, feed)
    turns = [
        best_times(engines, rounds=1) for _ in with_progress(range(rounds), "Timing the model")
    ]
    best = {name: min(times[name] for times in turns) for name in engines}
    shapes = {name: array.shape for name, array in feed.items()}
    return ModelTimes(
        shapes, best["with"], best.get("without"), _profile(path, feed, providers, threads)
    )


def _open_without_plugin(path: Path, providers: Sequence[Provider], threads: int) -> Any:
    errors = import_onnxruntime().capi.onnxruntime_pybind11_state
    try:
        return open_rewritten(path, for_other_runtimes(), timing_options(threads), providers)
    except (errors.Fail, errors.NotImplemented):  # It has no kernel for one of the nodes.
        return None


def _make_feed(entries: Iterable[Any], specs: Iterable[str]) -> Feed:
    by_name = {entry.name: entry for entry in entries}
    given = {}
    for spec in specs:
        name, _, value = spec.partition("=")
        if name not in by_name or not value:
            raise ValueError(f"--input is {spec!r}, expected NAME=... for one of {list(by_name)}")
        given[name] = value
    return {name: _make_input(entry, given.get(name)) for name, entry in by_name.items()}


def _make_input(entry: Any, spec: str | None) -> NDArray[Any]:
    if spec is None:
        # A free first axis is a batch, except in a list such as RoIs.
        free = [1 if len(entry.shape) > 2 else _DEFAULT_SIZE, *[_DEFAULT_SIZE] * len(entry.shape)]
        shape = [size if isinstance(size, int) else free[i] for i, size in enumerate(entry.shape)]
    elif re.fullmatch(r"\d+(x\d+)*", spec):
        shape = [int(size) for size in spec.split("x")]
    elif spec.endswith(".npy"):
        return np.asarray(np.load(spec))
    else:
        raise ValueError(
            f"Input {entry.name!r} is {spec!r}, expected a shape such as 1x3x608x800 or a .npy file"
        )
    element = entry.type.removeprefix("tensor(").removesuffix(")")
    return np.random.default_rng(0).random(shape).astype(_NUMPY_TYPES.get(element, element))


def _profile(path: Path, feed: Feed, providers: Sequence[Provider], threads: int) -> list[NodeTime]:
    with tempfile.TemporaryDirectory() as folder:
        options = timing_options(threads)
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder) / "profile")
        profiled = session(path, options, providers)
        for _ in range(_PROFILED_RUNS):
            profiled.run(None, feed)
        events = json.loads(Path(profiled.end_profiling()).read_text(encoding="utf-8"))

    # A node in a loop has several events in one run, and each run ends with an event of its own.
    runs: list[dict[tuple[str, str], float]] = [defaultdict(float)]
    for event in events:
        if event["name"] == "model_run":
            runs.append(defaultdict(float))
        elif event["name"].endswith("_kernel_time"):
            key = event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]
            runs[-1][key] += event["dur"] / 1e6
    seconds = {key: median(run[key] for run in runs[:-1]) for key in runs[0]}
    # The time of a branch or a loop is that of the nodes in it.
    total = sum(
        time for (_, op_type), time in seconds.items() if op_type not in ("If", "Loop", "Scan")
    )
    return [
        NodeTime(name, op_type, time, time / total)
        for (name, op_type), time in seconds.items()
        if op_type in OPERATORS
    ]
