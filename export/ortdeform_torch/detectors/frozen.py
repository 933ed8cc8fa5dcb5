"""Finding what a trace has kept of its example, by comparing it with another's.

Comparing detections would not be enough. The exporter may turn a size into a constant with no
warning, and the file is then wrong only now and again.
"""

import zlib
from collections.abc import Hashable, Iterator
from typing import NamedTuple, Self

import onnx

from ..exporting.decisions import Decision, Site
from .library import unsupported


class Fingerprint(NamedTuple):
    nodes: list[tuple[Hashable, str]]
    """What each does and which constants it reads, and its name."""
    decisions: list[Decision]

    @classmethod
    def of(cls, model: onnx.ModelProto, decisions: list[Decision]) -> Self:
        constants = {tensor.name: _digest(tensor) for tensor in model.graph.initializer}
        return cls(list(_nodes(model.graph, constants)), decisions)


def expect_nothing_frozen(one: Fingerprint, other: Fingerprint) -> None:
    pairs = zip(one.nodes, other.nodes, strict=False)
    node = next((name for (work, name), (others, _) in pairs if work != others), None)
    if node is None and len(one.nodes) == len(other.nodes):
        return
    choices = zip(one.decisions, other.decisions, strict=False)
    site = next((a.site for a, b in choices if repr(a.value) != repr(b.value)), None)
    place = named(site) if site else f"the node {node}"
    raise unsupported(f"{place}, whose trace holds for one picture or size alone,")


def named(site: Site) -> str:
    return f"line {site.line} of {site.function}"


def _nodes(graph: onnx.GraphProto, constants: dict[str, int]) -> Iterator[tuple[Hashable, str]]:
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            constants[node.output[0]] = _digest(node.attribute[0].t)
            continue
        settings = tuple(a.SerializeToString() for a in node.attribute if not a.HasField("g"))
        yield (node.op_type, settings, tuple(map(constants.get, node.input))), node.name
        for branch in (a.g for a in node.attribute if a.HasField("g")):
            yield from _nodes(branch, constants)


def _digest(tensor: onnx.TensorProto) -> int:
    return hash((tuple(tensor.dims), zlib.crc32(tensor.raw_data)))
