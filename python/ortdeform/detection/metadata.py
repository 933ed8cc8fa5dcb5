"""What a detector's file says about its input and its classes."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import onnx_ir as ir

from ..graph.helpers.reading import constant_of, is_standard
from .masks import Pasting
from .preprocessing import Preprocessing

ClassNames = Sequence[str] | os.PathLike[str] | str
"""The names of labels 0, 1 and so on, or a text file that has one on each line."""

_KEY = "ortdeform.detector"
_VERSIONS = (1, 2)
# What exporters put between a model's input and the subtraction of its mean.
_BEFORE_THE_MEAN = (
    *("Cast", "Div", "Gather", "Identity", "Mul", "Reshape", "SequenceAt", "Split"),
    *("SplitToSequence", "Squeeze", "Transpose", "Unsqueeze"),
)


@dataclasses.dataclass(frozen=True)
class Metadata:
    preprocessing: Preprocessing | None = None
    class_names: tuple[str, ...] | None = None
    masks: Pasting | None = None

    @classmethod
    def read(cls, properties: Mapping[str, str]) -> Self:
        if _KEY not in properties:
            return cls()
        try:
            fields = json.loads(properties[_KEY])
            if fields["version"] not in _VERSIONS:
                raise ValueError(
                    f"it has version {fields['version']!r}, and this release knows only "
                    f"those up to {_VERSIONS[-1]}. Upgrade ortdeform"
                )
            steps, names = fields["preprocessing"], fields["class_names"]
            return cls(
                None if steps is None else Preprocessing.from_json(steps),
                None if names is None else _checked(names),
                Pasting(**fields["masks"]) if fields.get("masks") else None,
            )
        except (KeyError, RecursionError, TypeError, ValueError) as error:
            raise ValueError(f"The model's metadata {_KEY!r} cannot be read: {error}") from None

    def write(self, model: ir.Model) -> None:
        if self.preprocessing:
            expect_normalised_once(model, self.preprocessing)
        if self != Metadata():
            model.metadata_props[_KEY] = json.dumps(self._in_the_lowest_version())

    def _in_the_lowest_version(self) -> dict[str, object]:
        """Version 2 added `masks`, and the preprocessing's `resize` and `rounding`."""
        fields = dataclasses.asdict(self)
        steps, usual = fields["preprocessing"] or {}, dataclasses.asdict(Preprocessing())
        added = steps.keys() & {"resize", "rounding"}
        if self.masks or any(steps[name] != usual[name] for name in added):
            return {"version": 2, **fields}
        for name in added:
            del steps[name]
        del fields["masks"]
        return {"version": 1, **fields}


def read_class_names(source: ClassNames | None) -> tuple[str, ...] | None:
    if not isinstance(source, str | os.PathLike):
        return None if source is None else _checked(list(source))
    content = Path(source).read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise ValueError(f"{source} is not Unicode text. Save it as UTF-8: {error}") from None
    names = tuple(line.strip() for line in text.rstrip().splitlines() or [""])
    if "" in names:  # Whether it holds a label's place cannot be known.
        raise ValueError(f"Line {names.index('') + 1} of {source} is empty, expected a class name")
    return names


def _checked(names: object) -> tuple[str, ...]:
    if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
        raise ValueError(f"class_names is {names!r:.80}, expected a list of strings")
    return tuple(names)


def expect_normalised_once(model: ir.Model, steps: Preprocessing) -> None:
    if any(steps.mean) and _subtracts_a_mean(model):
        raise ValueError(
            "The model normalises its own input, as torchvision's detectors do, so its "
            "preprocessing must have no mean and std"
        )


def _subtracts_a_mean(model: ir.Model) -> bool:
    pending = [value for value in model.graph.inputs if not value.is_initializer()]
    seen = set(pending)
    while pending:
        for node, index in pending.pop().uses():
            if is_standard(node, "Sub") and index == 0:
                mean = constant_of(node.inputs[1])
                if mean is not None and mean.any():
                    return True
            elif is_standard(node, *_BEFORE_THE_MEAN):
                pending += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)
    return False
