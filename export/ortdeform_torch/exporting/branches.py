"""What the decisions that a trace froze say about the file."""

import ast
import functools
import linecache
import re
from collections import Counter
from collections.abc import Sequence
from types import CodeType
from typing import Any

from torch import Tensor, nn

from .decisions import Decision, Site
from .errors import ParityError
from .example import Example
from .tracers import TraceRequest
from .watcher import Watcher

REMEDY = "Use torch.where or torch.cond there, which a file can hold"
_DEFORMABLE = re.compile("deform|dcn", re.IGNORECASE)
_MOST_FORCED_RUNS = 48
# These count their boxes, and under the tracer make no use of the count.
_HARMLESS = (
    "mmcv.ops.nms.batched_nms",
    "torchvision.ops.boxes.batched_nms",
    "torchvision.ops.poolers._multiscale_roi_align",
)


class Branches:
    def __init__(self, request: TraceRequest, example: Example) -> None:
        self._watch = functools.partial(Watcher, request, most_steps=example.most_steps)
        self._inputs = example.inputs
        first = self._watch(example.inputs)
        self._decisions, self._calls, self.size_ratios = (
            first.decisions,
            first.calls,
            first.size_ratios,
        )
        self._has_idle_layers = _has_idle_layers(first)
        self.on_data = list(dict.fromkeys(d.site for d in self._decisions if _is_open(d)))
        """Where the model decides by its data, other than to refuse it."""

    def first_other_decision(self, inputs: Sequence[Tensor], on_data: bool) -> Site | None:
        """Where the model does something else with these inputs than the file does."""
        pairs = zip(self._decisions, self._watch(inputs).decisions, strict=False)
        for frozen, decision in pairs:
            if frozen.site != decision.site:
                return None
            counts = _is_open(frozen) if on_data else not frozen.is_on_data
            if counts and repr(frozen.value) != repr(decision.value):
                return frozen.site
        return None

    def expect_no_layer_is_lost(self) -> None:
        """A layer that never ran is lost if another value for a decision on data leads to it. One
        that only training uses is not."""
        turns: Counter[Site] = Counter()
        forcings = []
        for index, decision in enumerate(self._decisions):
            if _is_open(decision) and (
                self._has_idle_layers or _mentions_layers(decision.site.code)
            ):
                turns[decision.site] += 1
                forcings += [
                    (turns[decision.site], index, x) for x in _other_values(decision.value)
                ]
        known = {call.identity for call in self._calls}
        for _, index, value in sorted(forcings, key=lambda f: f[:2])[:_MOST_FORCED_RUNS]:
            for call in self._watch(self._inputs, forced=(index, value)).calls:
                if call.identity not in known:
                    layer = f"layer {call.modules[0]!r}" if any(call.modules[:1]) else "call"
                    raise ParityError(
                        f"the file lacks the deformable {layer}. The model branches on its data at "
                        f"{self._decisions[index].site}, and tracing kept only the example's side. "
                        f"{REMEDY}, or run the layer on all the data, even if that is none."
                    )


def _is_open(decision: Decision) -> bool:
    return decision.is_on_data and not is_harmless(decision.site)


def is_harmless(site: Site) -> bool:
    return site.function in _HARMLESS or site.line in _guards(site.code.co_filename)


@functools.lru_cache(64)
def _guards(file: str) -> set[int]:
    """The lines of assertions, and of tests that do nothing but raise."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return set()
    tests: list[ast.expr] = []
    for node in ast.walk(tree):
        match node:
            case ast.Assert(test=test) | ast.If(test=test, body=[ast.Raise()], orelse=[]):
                tests.append(test)
            case ast.Call(func=ast.Attribute(attr="_assert" | "_check")):
                tests.append(node)
    return {line for test in tests for line in range(test.lineno, (test.end_lineno or 0) + 1)}


def _has_idle_layers(trace: Watcher) -> bool:
    """Forcing a branch runs code that the example does not, so it is done only with a reason."""
    busy = {name for call in trace.calls for name in call.modules}
    return any(name not in busy and _looks_deformable(m) for name, m in trace.model.named_modules())


def _looks_deformable(module: nn.Module) -> bool:
    code = getattr(module.forward, "__code__", None)
    is_named_so = any(_DEFORMABLE.search(kind.__name__) for kind in type(module).__mro__)
    return is_named_so or (code is not None and _mentions_layers(code))


def _mentions_layers(code: CodeType) -> bool:
    return any(map(_DEFORMABLE.search, code.co_names))


def _other_values(value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return list(dict.fromkeys(x for x in (value + 1, value - 1, 0) if x != value and x >= 0))
    if isinstance(value, float):
        return [1e9, -1e9, 0.0]
    if isinstance(value, list) and value:
        return [[other] * len(value) for other in _other_values(value[0])]
    return []
