"""How everything here is timed."""

import platform
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from .. import _kernels
from ..library import quiet_options


def best_times(
    engines: Mapping[str, Callable[[], object]], rounds: int = 7, turn_seconds: float = 0.05
) -> dict[str, float]:
    """Each engine's fastest call, in seconds.

    Engines take turns, so that a noisy spell hits them alike. A turn is at least two calls, so
    that one of them finds the caches warm and the previous engine's threads at rest.
    """
    best = dict.fromkeys(engines, float("inf"))
    for _ in range(rounds):
        for name, engine in engines.items():
            calls, turn_end = 0, time.perf_counter() + turn_seconds
            while (start := time.perf_counter()) < turn_end or calls < 2:
                engine()
                best[name] = min(best[name], time.perf_counter() - start)
                calls += 1
    return best


def timing_options(threads: int) -> Any:
    options = quiet_options(threads)
    # An idle pool that spins would slow the next engine.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def describe_machine(threads: int) -> str:
    return f"{_processor_name()}, {_kernels.chosen_instruction_set()}, {threads} threads"


def _processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    fields = dict(re.findall(r"^(model name|cpu family)\s*: (.*)$", text, re.MULTILINE))
    if len(fields) < 2:
        return platform.processor() or platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']})"
