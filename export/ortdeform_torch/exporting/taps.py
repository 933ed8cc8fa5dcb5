"""Running a file with more outputs: each tensor that chosen values hold, wherever they lie."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor

import ortdeform
from ortdeform.library import quiet_options

from .errors import ExportError, ParityError
from .signature import Signature

Scope = tuple[tuple[str, str], ...]
"""The way into a subgraph: for each node on it, its first output and the attribute."""


class Place(NamedTuple):
    scope: Scope
    name: str


class Runner:
    """A file, as a function of the model's inputs."""

    def __init__(self, path: Path, signature: Signature) -> None:
        options = quiet_options()
        options.enable_cpu_mem_arena = False
        try:
            self._session = ortdeform.session(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's exceptions have no common base.
            raise ExportError(f"ONNX Runtime cannot open the file: {error}") from error
        self._signature = signature

    def __call__(self, inputs: Sequence[Tensor], names: list[str] | None = None) -> dict[str, Any]:
        feed = dict(zip(self._signature.input_names, inputs, strict=True))
        # An exporter may drop an input that nothing reads.
        arrays = {entry.name: feed[entry.name].numpy() for entry in self._session.get_inputs()}
        names = names or [entry.name for entry in self._session.get_outputs()]
        try:
            return dict(zip(names, self._session.run(names, arrays), strict=True))
        except Exception as error:
            raise ParityError(f"ONNX Runtime fails with: {' '.join(str(error).split())}") from error


class Taps:
    """Extra outputs can change how nodes are fused, so they go into a copy of the file."""

    def __init__(self, path: Path, places: Collection[Place], signature: Signature) -> None:
        self._outputs: dict[Place, str] = {}
        if not places:
            return
        model = onnx.load(path, format="protobuf", load_external_data=False)
        for number, place in enumerate(sorted(places)):
            self._outputs[place] = _tap(model.graph, place, f"ortdeform/tap_{number}")
        copy = path.with_name(f"{path.name}.taps")
        copy.write_bytes(model.SerializeToString())
        try:
            self._run = Runner(copy, signature)
        finally:
            copy.unlink()

    def __call__(self, inputs: Sequence[Tensor]) -> dict[Place, list[Tensor]]:
        """A value in a branch that was not taken has no tensor, and one in a loop has many."""
        results = self._run(inputs, list(self._outputs.values())) if self._outputs else {}
        return {
            place: list(map(torch.from_numpy, results[name] if place.scope else [results[name]]))
            for place, name in self._outputs.items()
        }


def _tap(graph: onnx.GraphProto, place: Place, label: str) -> str:
    if not place.scope:
        if place.name not in (output.name for output in graph.output):
            graph.output.add(name=place.name)
        return place.name
    graph.node.insert(0, helper.make_node("SequenceEmpty", [], [empty := f"{label}/empty"]))
    graph.output.append(_sequence(_collect(graph, place, empty, label)))
    return label


def _collect(graph: onnx.GraphProto, place: Place, before: str, after: str) -> str:
    """Make `after` in `graph`: the sequence `before`, and the value's tensors, in float32."""

    def add(
        into: onnx.GraphProto, op_type: str, inputs: list[str], output: str, **more: Any
    ) -> str:
        into.node.append(helper.make_node(op_type, inputs, [output], **more))
        return output

    if not place.scope:
        single = add(graph, "Cast", [place.name], f"{after}/float", to=TensorProto.FLOAT)
        return add(graph, "SequenceInsert", [before, single], after)
    (first_output, attribute), *inner = place.scope
    (owner,) = (node for node in graph.node if first_output in node.output)
    bodies = {entry.name: entry.g for entry in owner.attribute if entry.HasField("g")}
    body, deeper = bodies.pop(attribute), Place(tuple(inner), place.name)

    if owner.op_type == "If":
        body.output.append(_sequence(_collect(body, deeper, before, f"{after}/taken")))
        for other in bodies.values():
            other.output.append(_sequence(add(other, "Identity", [before], f"{after}/not_taken")))
        owner.output.append(after)
    elif owner.op_type == "Loop":
        carried = len(body.input) - 2
        body.input.append(_sequence(so_far := f"{after}/so_far"))
        body.output.insert(1 + carried, _sequence(_collect(body, deeper, so_far, f"{after}/next")))
        owner.input.append(before)
        owner.output.insert(carried, after)
    elif inner:  # A Scan carries no sequence, so what lies deeper in it counts as never reached.
        add(graph, "Identity", [before], after)
    else:
        step = add(body, "Cast", [place.name], f"{after}/step", to=TensorProto.FLOAT)
        body.output.append(helper.make_tensor_value_info(step, TensorProto.FLOAT, None))
        owner.output.append(stack := f"{after}/stack")
        for entry in owner.attribute:
            entry.ints.extend([0] * entry.name.startswith("scan_output_"))
        add(graph, "SplitToSequence", [stack], after, keepdims=0)
    return after


def _sequence(name: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_sequence_value_info(name, TensorProto.FLOAT, None)
