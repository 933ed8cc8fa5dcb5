"""`ortdeform bench`."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..runtime.providers import CPU, Provider
from ..storage.drafts import draft_of
from .layers import read_layers
from .model import time_model
from .poolings import POOLINGS
from .report import print_comparison
from .standard import time_layers
from .timing import describe_machine


def run_bench(
    model: Path | None,
    inputs: Sequence[str],
    providers: Sequence[Provider],
    threads: int,
    rounds: int,
    json_path: Path | None,
) -> None:
    if model is None and (inputs or providers != [CPU]):
        raise ValueError(f"{'--input' if inputs else '--provider'} needs a model")
    sources = [model, *(spec.partition("=")[2] for spec in inputs)]
    with draft_of(json_path, sources, model) if json_path else contextlib.nullcontext() as draft:
        results: dict[str, Any] = {"machine": describe_machine(threads)}
        print(results["machine"])
        if model:
            times = time_model(model, inputs, providers, threads, rounds)
            times.print()
            results |= dataclasses.asdict(times)
        else:
            for title, layers in (("convolution", read_layers()), ("pooling", POOLINGS)):
                results[title] = time_layers(layers, threads, rounds)
                print_comparison(title.capitalize(), results[title])
        if draft:
            draft.write_text(json.dumps(results, indent=2), encoding="utf-8")
