"""Checking the deformable nodes themselves, which an example with no detections would hide."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx
import onnx_ir as ir
import torch
from torch import Tensor

from ortdeform.operators import DOMAIN, OPERATORS

from .compare import Spread, compare_tensors
from .errors import ParityError
from .example import Call
from .rounding import RUNS, allowing_for_rounding, shaken
from .sensitivity import Sensitivity
from .taps import Place, Scope
from .tolerance import Tolerance

Values = Mapping[Place, list[Tensor]]

# What these keep, and in which order, may rightly differ from eager when scores are tied.
_SELECTIONS = {"NonMaxSuppression", "TopK"}


@dataclass(frozen=True)
class DeformableNode:
    name: str
    op_type: str
    inputs: list[Place | None]
    output: Place
    follows_selection: bool
    features_follow_selection: bool

    def places_to_tap(self) -> set[Place]:
        return {self.output, *filter(None, self.inputs if self.follows_selection else ())}


def deformable_nodes(path: Path) -> list[DeformableNode]:
    proto = onnx.load(path, format="protobuf", load_external_data=False)
    return list(_nodes_in(ir.serde.deserialize_graph(proto.graph), (), set()))


def _nodes_in(
    graph: ir.Graph, scope: Scope, selected: set[ir.Value | None]
) -> Iterator[DeformableNode]:
    for node in graph:
        bodies = {
            a.name: a.as_graph()
            for a in node.attributes.values()
            if a.type == ir.AttributeType.GRAPH
        }
        within = [node, *(nested for body in bodies.values() for nested in body.all_nodes())]
        follows = any(n.op_type in _SELECTIONS or selected.intersection(n.inputs) for n in within)
        if follows:
            selected.update(node.outputs, *(body.inputs for body in bodies.values()))
        for name, body in bodies.items():
            yield from _nodes_in(body, (*scope, (str(node.outputs[0].name), name)), selected)
        if node.domain in ("", DOMAIN) and node.op_type in OPERATORS:
            yield DeformableNode(
                f"{node.op_type} node {node.name!r}",
                node.op_type,
                [
                    Place(scope, value.name) if value and value.name else None
                    for value in node.inputs
                ],
                Place(scope, str(node.outputs[0].name)),
                follows,
                node.inputs[0] in selected,
            )


class NodeCheck:
    """Each time that a node ran, it must agree with one of eager's calls."""

    def __init__(self, values: Values, sensitivity: Sensitivity, tolerance: Tolerance) -> None:
        self._values, self._sensitivity, self._tolerance = values, sensitivity, tolerance
        self._calls, self._next_call = sensitivity.example.calls, 0

    def differences(self, node: DeformableNode) -> list[float]:
        return [
            allowing_for_rounding(partial(self._match, node, turn), self._sensitivity.measure)
            for turn in range(len(self._values[node.output]))
        ]

    def _match(self, node: DeformableNode, turn: int) -> float:
        """That is usually the next call, but exporters drop and merge calls."""
        if self._values[node.output][turn].numel() == 0:  # Eager may skip a call that has no RoIs.
            return 0.0
        failures, count = [], len(self._calls)
        for index in ((self._next_call + step) % count for step in range(count)):
            if self._calls[index].operator.op_type == node.op_type:
                try:
                    difference = self._compare(node, turn, index)
                except ParityError as failure:
                    failures.append(failure)
                else:
                    self._next_call = index + 1
                    return difference
        raise failures[0] if failures else ParityError(f"eager never runs the {node.name}")

    def _compare(self, node: DeformableNode, turn: int, index: int) -> float:
        call, sensitivity = self._calls[index], self._sensitivity
        actual, name = self._values[node.output][turn], f"the {node.name}"
        if not node.follows_selection:
            spread = sensitivity.call_outputs[index]
            return compare_tensors(
                name, actual, call.output, self._tolerance, spread, by_channel=True
            )

        # Its RoIs may be others than eager's, so eager's operator is run on the node's inputs.
        inputs = [place and self._values[place][turn] for place in node.inputs]
        if not node.features_follow_selection and inputs[0] is not None:
            pair, spread = (inputs[0], call.features), sensitivity.call_features[index]
            compare_tensors(f"the input of {name}", *pair, self._tolerance, spread, by_channel=True)
        return self._compare_on_its_inputs(name, actual, call, inputs)

    def _compare_on_its_inputs(
        self, name: str, actual: Tensor, call: Call, inputs: Sequence[Tensor | None]
    ) -> float:
        def run(given: Sequence[Tensor | None]) -> Tensor:
            return call.operator.eager(*given, **call.attributes)

        try:
            expected = run(inputs)
        except (ValueError, RuntimeError) as error:
            raise ParityError(f"the inputs of {name} do not fit eager: {error}") from error
        generator = torch.Generator().manual_seed(0)
        rounded = (run(shaken(list(inputs), generator)) for _ in range(RUNS))
        return compare_layer(name, actual, expected, rounded, self._tolerance)


def compare_layer(
    name: str, actual: Tensor, expected: Tensor, rounded: Iterator[Tensor], tolerance: Tolerance
) -> float:
    """`rounded` computes `expected` again from shaken inputs, if that is needed."""
    spread = Spread()

    def measure() -> bool:
        if actual.shape != expected.shape or (other := next(rounded, None)) is None:
            return False
        spread.add(expected, other)
        return True

    return allowing_for_rounding(
        lambda: compare_tensors(name, actual, expected, tolerance, spread, by_channel=True), measure
    )
