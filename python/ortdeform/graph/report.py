"""What the rewrites did to a model, and what they left alone."""

import logging
from typing import Literal, NamedTuple

import onnx_ir as ir

Action = Literal["converted", "fused", "added", "left"]


class Note(NamedTuple):
    action: Action
    subject: str
    """A node, or the whole model."""
    detail: str


class Report(list[Note]):
    def __init__(self) -> None:
        self.warnings: list[str] = []
        """What a caller who gets no report must not miss."""

    def add(self, action: Action, subject: ir.Node | None, detail: str) -> None:
        self.append(Note(action, "the model" if subject is None else describe(subject), detail))

    def log_warnings(self) -> None:
        for warning in self.warnings:
            logging.getLogger("ortdeform").warning("%s", warning)


def describe(node: ir.Node) -> str:
    """Nodes need no names, and are then known by their outputs."""
    name = node.name or next((output.name for output in node.outputs), None)
    return f"{node.domain}{'::' if node.domain else ''}{node.op_type} {name!r}"
