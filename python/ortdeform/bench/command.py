"""`ortdeform bench`."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .layers import read_layers
from .model import time_model
from .poolings import POOLINGS
from .report import print_comparison
from .standard import time_layers
from .timing import describe_machine


def run_bench(
    model: Path | None, inputs: Sequence[str], threads: int, rounds: int, json_path: Path | None
) -> None:
    if inputs and model is None:
        raise ValueError("--input needs a model")
    if json_path and not json_path.parent.is_dir():
        raise ValueError(f"Cannot write {json_path}: its folder does not exist")
    if json_path and model and json_path.resolve() == model.resolve():
        raise ValueError(f"--json would overwrite the model {model}")

    results: dict[str, Any] = {"machine": describe_machine(threads)}
    print(results["machine"])
    if model:
        times = time_model(model, inputs, threads, rounds)
        times.print()
        results |= dataclasses.asdict(times)
    else:
        for title, layers in (("convolution", read_layers()), ("pooling", POOLINGS)):
            results[title] = time_layers(layers, threads, rounds)
            print_comparison(title.capitalize(), results[title])
    if json_path:
        json_path.write_text(json.dumps(results, indent=2), encoding="utf-8")
