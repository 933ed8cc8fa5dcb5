"""Checking the deformable nodes themselves, which an example with no detections would hide."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir
from torch import Tensor

from ortdeform.graph.domain import DOMAIN

from .compare import Tolerance, compare_tensors
from .errors import ParityError
from .example import Call

# What these keep, and in which order, may rightly differ from eager when scores are tied.
_SELECTIONS = {"NonMaxSuppression", "TopK"}


@dataclass(frozen=True)
class DeformableNode:
    name: str
    op_type: str
    inputs: list[str]
    output: str
    follows_selection: bool
    features_follow_selection: bool


def deformable_nodes(path: Path) -> list[DeformableNode]:
    proto = onnx.load(path, format="protobuf", load_external_data=False)
    selected: set[ir.Value | None] = set()
    nodes = []
    for node in ir.serde.deserialize_graph(proto.graph):
        within = [node, *_nested_nodes(node)]
        if any(n.op_type in _SELECTIONS or selected.intersection(n.inputs) for n in within):
            selected.update(node.outputs)
        if node.domain == DOMAIN:
            inputs = [(value.name or "") if value else "" for value in node.inputs]
            output = node.outputs[0]
            name, follows = f"{node.op_type} node {node.name!r}", output in selected
            nodes.append(
                DeformableNode(
                    name,
                    node.op_type,
                    inputs,
                    str(output.name),
                    follows,
                    node.inputs[0] in selected,
                )
            )
    return nodes


def with_outputs(path: Path, names: set[str]) -> Path:
    """Write a copy beside the file that also outputs the named values."""
    proto = onnx.load(path, format="protobuf", load_external_data=False)
    added = names - {"", *(output.name for output in proto.graph.output)}
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(added))
    copy = path.with_name(f"{path.name}.probe")
    copy.write_bytes(proto.SerializeToString())
    return copy


def _nested_nodes(node: ir.Node) -> list[ir.Node]:
    graphs = [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]
    return [nested for graph in graphs for nested in graph.all_nodes()]


def compare_node(
    node: DeformableNode,
    index: int,
    values: Mapping[str, Tensor],
    calls: Sequence[Call],
    tolerance: Tolerance,
) -> float:
    """The node must agree with one of eager's calls.

    That is usually the call with the same index, but exporters drop and merge calls.
    """
    failures = []
    for call in [*calls[index:], *calls[:index]]:
        if call.operator.op_type == node.op_type:
            try:
                return _compare_with_call(node, values, call, tolerance)
            except ParityError as failure:
                failures.append(failure)
    raise failures[0] if failures else ParityError(f"eager never runs the {node.name}")


def _compare_with_call(
    node: DeformableNode, values: Mapping[str, Tensor], call: Call, tolerance: Tolerance
) -> float:
    actual = values[node.output]
    if not node.follows_selection:
        return compare_tensors(f"the {node.name}", actual, call.output, tolerance)

    # Its RoIs may be others than eager's, so eager's operator is run again on the node's inputs.
    if not node.features_follow_selection:
        features = values[node.inputs[0]]
        compare_tensors(f"the input of the {node.name}", features, call.features, tolerance)
    inputs = [values[name] if name else None for name in node.inputs]
    try:
        expected = call.operator.eager(*inputs, **call.attributes)
    except (ValueError, RuntimeError) as error:
        raise ParityError(f"the inputs of the {node.name} do not fit eager: {error}") from error
    return compare_tensors(f"the {node.name}", actual, expected, tolerance)
