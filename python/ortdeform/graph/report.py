"""What the rewrites did to a model, and what they left alone."""

import logging
from typing import Literal, NamedTuple

import onnx_ir as ir

Action = Literal["converted", "fused", "added", "left"]
STILL_UNROLLED = "it looks like an unrolled DeformConv, but"
_WHOLE_MODEL = "the model"


class Note(NamedTuple):
    action: Action
    subject: str
    """A node, or the whole model."""
    detail: str


class Report(list[Note]):
    def add(self, action: Action, subject: ir.Node | None, detail: str) -> None:
        self.append(Note(action, _WHOLE_MODEL if subject is None else describe(subject), detail))

    @property
    def has_changes(self) -> bool:
        return any(note.action != "left" for note in self)

    @property
    def why_plugin_is_needed(self) -> str | None:
        """Set where the model's nodes could not be given their standard forms."""
        return next(
            (n.detail for n in self if (n.action, n.subject) == ("left", _WHOLE_MODEL)), None
        )

    def warn(self) -> None:
        """Log what a caller who gets no report must not miss."""
        logger = logging.getLogger("ortdeform")
        if problem := self.why_plugin_is_needed:
            logger.warning("The model %s", problem)
        if slow := [note for note in self if note.detail.startswith(STILL_UNROLLED)]:
            more = f", and {len(slow) - 1} more like it" if len(slow) > 1 else ""
            logger.warning("Left %s%s: %s", slow[0].subject, more, slow[0].detail)


def describe(node: ir.Node) -> str:
    """Nodes need no names, and are then known by their outputs."""
    name = node.name or next((output.name for output in node.outputs), None)
    return f"{node.domain}{'::' if node.domain else ''}{node.op_type} {name!r}"
