"""Choosing the inputs on which a file is checked, and saying why it fails on one."""

import functools
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ..intrusions import quiet
from .branches import REMEDY, Branches
from .check import FileCheck
from .decisions import Site
from .dimensions import FreeAxis
from .errors import ExportError, ParityError, RoundingError
from .example import Example
from .signature import Signature
from .tracers import TraceRequest
from .variations import (
    NEAREST_SIZES,
    SECOND_SIZES,
    Variation,
    resized,
    scaling_by,
    with_distant_values,
    with_similar_values,
)

_MOST_THRESHOLDS = 4

logger = logging.getLogger("ortdeform")


def given_examples(signature: Signature, check_args: Sequence[tuple[Any, ...]]) -> list[Example]:
    others = [
        Example(f"check_args[{index}]", signature.flatten(args), signature)
        for index, args in enumerate(check_args)
    ]
    return [Example("the example", signature.inputs, signature), *others]


def run_trials(
    file: FileCheck, given: Sequence[Example], request: TraceRequest, freezes_data: bool
) -> dict[str, float]:
    """Return the largest differences, or raise if any input shows the file to be wrong.

    Only TorchScript `freezes_data`: the other exporter refuses to decide by it.
    """
    trials = _Trials(file, given, request, freezes_data)
    for example in given:
        trials.check(example)
    if freezes_data:
        trials.branches.expect_no_layer_is_lost()
    trials.try_other_values()
    groups: dict[str, list[FreeAxis]] = defaultdict(list)
    for axis in request.axes:
        groups[axis.symbol].append(axis)
    for group in groups.values():
        trials.try_other_sizes(group)
    trials.try_other_branches()
    return trials.differences


class _Trials:
    def __init__(
        self, file: FileCheck, given: Sequence[Example], request: TraceRequest, freezes_data: bool
    ) -> None:
        self._file, self._given, self._request = file, given, request
        self._signature, self._freezes_data = request.signature, freezes_data
        self._tried: set[str] = set()
        self.differences: dict[str, float] = {}

    @functools.cached_property
    def branches(self) -> Branches:
        return Branches(self._request, self._given[0])

    def check(self, example: Example, is_a_bonus: bool = False, with_nodes: bool = False) -> None:
        """A bonus is an input that nobody asked for, which counts only if it is conclusive. Its
        nodes are not: another branch may come to the same outputs by other calls."""
        if example.label in self._tried:
            return
        self._tried.add(example.label)
        try:
            for name, difference in self._file.check(example, with_nodes or not is_a_bonus).items():
                if not (is_a_bonus and name in self.differences):  # Its values may be far larger.
                    self.differences[name] = max(self.differences.get(name, 0), difference)
        except RoundingError as error:
            if not is_a_bonus:
                raise ParityError(f"for {example.label}, {error}.") from error.__cause__
        except ParityError as error:
            cause = "" if example is self._given[0] else self._cause(example)
            raise ParityError(f"for {example.label}, {error}.{cause}") from error.__cause__

    def try_other_values(self) -> None:
        if example := self._first_that_runs([with_similar_values(self._signature)]):
            self.check(example, is_a_bonus=True)

    def try_other_sizes(self, group: list[FreeAxis]) -> None:
        first, sized = (
            group[0],
            functools.partial(resized, self._signature, group, self._request.axes),
        )
        if all(e.inputs[first.input].shape[first.axis] == first.size for e in self._given):
            if example := self._first_that_runs(sized(SECOND_SIZES)):
                self.check(example)
            elif not all(axis.is_optional for axis in group):
                raise ExportError(
                    f"The dimension {first.name!r} is to be free, but the model ran at no second "
                    "size that was tried. Leave it fixed, or give an example at another size in "
                    "check_args."
                )
        ratios = sorted(self.branches.size_ratios, key=lambda ratio: max(ratio, 1 / ratio))
        thresholds = [[scaling_by(ratio)] for ratio in ratios[:_MOST_THRESHOLDS]]
        for changes in (*NEAREST_SIZES, *thresholds):
            if example := self._first_that_runs(sized(changes)):
                shows_nothing = not any(output.numel() for output in example.outputs)
                self.check(
                    example, is_a_bonus=True, with_nodes=shows_nothing and changes in NEAREST_SIZES
                )

    def try_other_branches(self) -> None:
        untried = list(self.branches.on_data) if self._freezes_data else []
        may_be_frozen = bool(untried)
        for variation in with_distant_values(self._signature):
            if not (may_be_frozen or self._file.unreached):
                break
            site = self._other_decision(variation) if may_be_frozen else None
            is_new = site or (self._file.unreached and self._file.reaches_more(variation.inputs))
            if is_new and (example := self._first_that_runs([variation])):
                self.check(example, is_a_bonus=True)
                untried = [other for other in untried if other != site]
        if untried:
            logger.warning(
                "The model decides by its data at %s, and the file always does as for the example. "
                "No input was found that decides otherwise. If you have one, put it in check_args",
                ", ".join(map(str, untried)),
            )
        for node in self._file.unreached:
            logger.warning(
                "No input reached the %s, so it was not checked. Put one in check_args", node.name
            )

    def _other_decision(self, variation: Variation | Example) -> Site | None:
        return self.branches.first_other_decision(variation.inputs, on_data=True)

    def _first_that_runs(self, variations: Iterable[Variation]) -> Example | None:
        for label, inputs in variations:
            try:
                with quiet():
                    example = self._given[0].varied(label, inputs)
            except (Exception, SystemExit):  # The model itself refuses this input.
                continue
            # Runtimes rightly differ in how far a NaN spreads.
            if self._given[0].has_nan or not example.has_nan:
                return example
        return None

    def _cause(self, example: Example) -> str:
        """The example passed, and rounding is ruled out."""
        if self._freezes_data and (site := self._other_decision(example)):
            return f" The model decides by its data at {site}, and tracing froze that. {REMEDY}."
        pairs = zip(example.inputs, self._signature.inputs, strict=True)
        if all(tensor.shape == original.shape for tensor, original in pairs):
            return " The example passed, so the file seems to hold something of it as a constant."
        site = self.branches.first_other_decision(example.inputs, on_data=False)
        where = f", at {site}" if site else ""
        return (
            f" The example passed, so tracing seems to have frozen that dimension{where}. "
            "If only some sizes are needed, say which, as in 32 * Dim('n', max=64)."
        )
