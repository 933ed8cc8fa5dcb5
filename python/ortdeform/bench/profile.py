"""Each deformable node's share of a model's time, from ONNX Runtime's profiler."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from ..operators import OPERATORS
from ..runtime.providers import Provider
from ..runtime.sessions import session
from .feeds import Feed
from .timing import timing_options

_PROFILED_RUNS = 5


@dataclass(frozen=True)
class NodeTime:
    name: str
    op_type: str
    seconds: float
    share: float
    """Of the time in all nodes."""


def profile_nodes(
    path: Path, feed: Feed, providers: Sequence[Provider], threads: int
) -> list[NodeTime]:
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
        if op_type.removeprefix("Fused") in OPERATORS
    ]
