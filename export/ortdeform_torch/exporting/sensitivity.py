"""What rounding was seen to do to each result of one example."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from .compare import Spread
from .compare_detections import DetectionSpread
from .errors import ParityError
from .example import Example
from .rounding import RUNS, Shaker
from .signature import KeyPath, Signature, key_of
from .tolerance import Tolerance, differences


class DetectionSet(NamedTuple):
    scores: str
    fields: list[str]
    spread: DetectionSpread


class Sensitivity:
    def __init__(self, example: Example, tolerance: Tolerance) -> None:
        self.example, self._tolerance, self._runs = example, tolerance, 0
        self.expected = _by_name(example)
        self.detections = list(_detection_sets(example.signature, self.expected))
        in_sets = {name for found in self.detections for name in found.fields}
        self.tensors = {name: Spread() for name in self.expected if name not in in_sets}
        self.call_features = [Spread() for _ in example.calls]
        self.call_outputs = [Spread() for _ in example.calls]

    def measure(self) -> bool:
        """Run eager once more, unless it has been run often enough."""
        if self._runs == RUNS:
            return False
        if self._runs == 0:
            self._expect_repeatable()
        self._runs += 1
        example = self.example
        try:
            shaker = Shaker(self._runs, example.most_steps)
            rounded = Example(example.label, example.inputs, example.signature, shaker)
        except Exception:  # The model may insist on exact values. This run then shows nothing.
            return True
        if len(rounded.outputs) == len(example.outputs):
            self._add(rounded)
        return True

    def _add(self, rounded: Example) -> None:
        outputs = _by_name(rounded)
        for name, spread in self.tensors.items():
            spread.add(self.expected[name], outputs[name])
        for found in self.detections:
            found.spread.add({name: self.expected[name] for name in found.fields}, outputs)
        if len(rounded.calls) == len(self.example.calls):
            for index, (call, other) in enumerate(
                zip(self.example.calls, rounded.calls, strict=True)
            ):
                self.call_features[index].add(call.features, other.features)
                self.call_outputs[index].add(call.output, other.output)

    def _expect_repeatable(self) -> None:
        """Or else what the model does of its own accord would pass for rounding."""
        again = _by_name(self.example.varied(self.example.label, self.example.inputs))
        for name, first in self.expected.items():
            allowed = self._tolerance.allowed(first, Spread().moved, by_channel=first.dim() > 1)
            second = again.get(name)
            if (
                second is None
                or second.shape != first.shape
                or (differences(second, first) > allowed).any()
            ):
                raise ParityError(
                    f"output {name!r} changes from one run of PyTorch to the next, which a file's "
                    "cannot: the model keeps some state, or draws random numbers"
                )


def _by_name(example: Example) -> dict[str, Tensor]:
    return dict(zip(example.signature.output_names, example.outputs, strict=False))


def _detection_sets(signature: Signature, outputs: Mapping[str, Tensor]) -> Iterator[DetectionSet]:
    """Outputs called `boxes` and `scores` make a set, with their siblings of the same length."""
    siblings: dict[KeyPath, dict[Any, str]] = defaultdict(dict)
    for path, name in zip(signature.output_paths, signature.output_names, strict=True):
        if path and name in outputs:
            key = key_of(path[-1])
            siblings[path[:-1]][key if isinstance(key, str) else name] = name
    for names in siblings.values():
        if {"boxes", "scores"} <= names.keys() and outputs[names["scores"]].dim() == 1:
            count = outputs[names["scores"]].shape
            fields = [name for name in names.values() if outputs[name].shape[:1] == count]
            if names["boxes"] in fields:
                yield DetectionSet(names["scores"], fields, DetectionSpread(names["boxes"]))
