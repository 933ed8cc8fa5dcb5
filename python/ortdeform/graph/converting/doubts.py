"""Subgraphs that look like one of our operators, and are left as they are."""

from collections.abc import Mapping

import onnx_ir as ir

from ..report import Report, describe


class Doubt(Exception):
    """Why a subgraph may not be what it looks like."""


def report_doubts(doubts: Mapping[ir.Node, str], report: Report) -> None:
    for node, why in doubts.items():
        report.add("left", node, why)
    if first := next(iter(doubts), None):
        more = f", and {len(doubts) - 1} more like it" if len(doubts) > 1 else ""
        report.warnings.append(f"Left {describe(first)}{more}: {doubts[first]}")
