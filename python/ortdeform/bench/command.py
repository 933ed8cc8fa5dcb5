"""`ortdeform bench`."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..runtime.providers import CPU, Provider
from ..storage.drafts import draft_of
from .model import time_model
from .report import print_comparison
from .standard import standard_layers, time_layers
from .timing import describe_machine


def run_bench(
    model: Path | None,
    inputs: Sequence[str],
    image: Path | None,
    providers: Sequence[Provider],
    threads: int,
    rounds: int,
    json_path: Path | None,
) -> None:
    given = {"--input": inputs, "--image": image, "--provider": providers != [CPU]}
    if model is None and any(given.values()):
        raise ValueError(f"{next(filter(given.get, given))} needs a model")
    if inputs and image:
        raise ValueError("--input and --image both say what the input is: choose one")
    sources = [model, image, *(spec.partition("=")[2] for spec in inputs)]
    with draft_of(json_path, sources, model) if json_path else contextlib.nullcontext() as draft:
        results: dict[str, Any] = {"machine": describe_machine(threads)}
        print(results["machine"])
        if model:
            times = time_model(model, image or inputs, providers, threads, rounds)
            times.print()
            results |= dataclasses.asdict(times)
        else:
            for title, layers in standard_layers().items():
                results[title] = time_layers(layers, threads, rounds)
                print_comparison(title[0].upper() + title[1:], results[title])
        if draft:
            draft.write_text(json.dumps(results, indent=2), encoding="utf-8")
