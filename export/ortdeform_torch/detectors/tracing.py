"""Tracing a library's own inference, and naming the part of it that cannot be traced."""

import textwrap
import traceback
from collections.abc import Iterable
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from ortdeform.graph.domain import DOMAIN

from ..adapters import adapted_functions
from ..exporting.branches import is_harmless
from ..exporting.containment import contained
from ..exporting.decisions import Decision
from ..exporting.errors import ExportError
from ..exporting.signature import private_copy
from .general_trace import GeneralTrace
from .library import LibraryDetector, unsupported
from .shared_functions import traceable_python, traceable_torchvision
from .threshold import ALMOST_ZERO

OPSET = 19
_FREE_SIZE = (333, 437)  # Small, to be quick, and odd, so that all padding is needed.
_MOST_SITES = 3


def trace(detector: LibraryDetector, folder: Path) -> tuple[onnx.ModelProto, list[str]]:
    """The graph, and the places at which it froze something about a size, which may be harmless."""
    root, file = _Traced(detector), folder / "traced" / "model.onnx"
    file.parent.mkdir()
    outputs = ["boxes", "scores", "labels", *["masks"] * bool(detector.pasting)]
    axes = {name: {0: "detections"} for name in outputs}
    if not (size := detector.preprocessing.size):
        axes["image"] = {2: "height", 3: "width"}
    image = torch.rand(1, 3, *size or _FREE_SIZE, generator=torch.Generator().manual_seed(0))
    try:
        with contained(verbose=False), adapted_functions(root.writer.choose):
            torch.onnx.export(
                root.eval(),
                (
                    image
                    * (1 if any(detector.preprocessing.mean) else detector.preprocessing.max_value),
                ),
                str(file),
                input_names=["image"],
                output_names=outputs,
                dynamic_axes=axes,
                opset_version=OPSET,
                dynamo=False,
            )
    except ExportError as error:
        raise _located(error.__cause__ or error, root.model) from error.__cause__

    graph = onnx.load(file)
    if foreign := {node.op_type for node in graph.graph.node if node.domain not in ("", DOMAIN)}:
        raise unsupported(f"the operator {min(foreign)}")
    return graph, _sites(root.writer.decisions)


class _Traced(nn.Module):
    def __init__(self, detector: LibraryDetector) -> None:
        super().__init__()
        self.model, self.writer, self._detector = (
            private_copy(detector.model),
            GeneralTrace(),
            detector,
        )

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        detector, model = self._detector, self.model
        with (
            detector.threshold_at(model, ALMOST_ZERO),
            traceable_python(model, detector.packages),
            traceable_torchvision(),
        ):
            outputs = self.writer.run_model(lambda: detector.predict(model, image), [image])
        if sites := _sites(d for d in self.writer.decisions if d.is_on_data):
            raise ExportError(
                f"the model decides in Python by what it finds, at {', '.join(sites)}, "
                "and a file cannot do that"
            )
        return tuple(outputs)


def _sites(decisions: Iterable[Decision]) -> list[str]:
    sites = dict.fromkeys(d.site for d in decisions if not is_harmless(d.site))
    return [f"{site.function} (line {site.line})" for site in sites][:_MOST_SITES]


def _located(error: BaseException, model: nn.Module) -> ExportError:
    """With the innermost layer that was running."""
    names = {id(layer): name for name, layer in model.named_modules() if name}
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    layers = [f"in {names[id(x)]} ({type(x).__name__}), " for x in owners if id(x) in names]
    summary = textwrap.shorten(str(error).strip().partition("\n\n")[0], 400)
    if not isinstance(error, ExportError):
        summary = f"tracing failed with {type(error).__name__}: {summary}"
    return ExportError("".join([*layers[-1:], summary]))
