"""Tracing a library's own inference, and naming the part of it that cannot be traced."""

import tempfile
import textwrap
import traceback
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from ortdeform.operators import DOMAIN

from ..adapters import adapted_functions
from ..exporting.branches import is_harmless
from ..exporting.decisions import Decision
from ..exporting.errors import ExportError, contained
from ..exporting.signature import private_copy
from .frozen import Fingerprint, expect_nothing_frozen, named
from .general_trace import GeneralTrace
from .library import LibraryDetector, unsupported
from .shared_functions import traceable_python, traceable_torchvision
from .threshold import ALMOST_ZERO

OPSET = 19
# Small, to be quick. Odd, to need all padding. Apart by more than any padding.
_SIZES = ((397, 277), (269, 403))


def trace(detector: LibraryDetector, folder: Path) -> onnx.ModelProto:
    """Two examples must give one graph, which then holds nothing of either."""
    first = Fingerprint.of(*_trace_once(detector, 0, folder))
    graph, decisions = _trace_once(detector, 1, folder)
    expect_nothing_frozen(first, Fingerprint.of(graph, decisions))
    return graph


def _trace_once(
    detector: LibraryDetector, example: int, folder: Path
) -> tuple[onnx.ModelProto, list[Decision]]:
    root, steps = _Traced(detector), detector.preprocessing
    outputs = ["boxes", "scores", "labels", *["masks"] * bool(detector.pasting)]
    axes = {name: {0: "detections"} for name in outputs}
    if not steps.size:
        axes["image"] = {2: "height", 3: "width"}
    generator = torch.Generator().manual_seed(example)
    pixels = steps.max_value * torch.rand(*steps.size or _SIZES[example], 3, generator=generator)
    image = ((pixels - torch.tensor(steps.mean)) / torch.tensor(steps.std)).permute(2, 0, 1)[None]

    with tempfile.TemporaryDirectory(dir=folder) as own:  # A large model has many files.
        try:
            with contained(verbose=False), adapted_functions(root.writer.choose):
                torch.onnx.export(
                    root.eval(),
                    (image.contiguous(),),
                    file := f"{own}/traced.onnx",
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
    return graph, root.decisions()


class _Traced(nn.Module):
    def __init__(self, detector: LibraryDetector) -> None:
        super().__init__()
        self.model, self.writer = private_copy(detector.model), GeneralTrace()
        self._detector = detector

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        detector, model = self._detector, self.model
        with (
            detector.threshold_at(model, ALMOST_ZERO),
            traceable_python(model, detector.packages),
            traceable_torchvision(),
        ):
            outputs = self.writer.run_model(lambda: detector.predict(model, image), [image])
        if on_data := next((d for d in self.decisions() if d.is_on_data), None):
            raise unsupported(f"{named(on_data.site)}, which decides in Python by what it finds,")
        return tuple(outputs)

    def decisions(self) -> list[Decision]:
        return [decision for decision in self.writer.decisions if not is_harmless(decision.site)]


def _located(error: BaseException, model: nn.Module) -> ExportError:
    """With the innermost layer that was running."""
    names = {id(layer): name for name, layer in model.named_modules() if name}
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    layers = [f"in {names[id(x)]} ({type(x).__name__}), " for x in owners if id(x) in names]
    summary = textwrap.shorten(str(error).strip().partition("\n\n")[0], 400)
    if not isinstance(error, ExportError):
        summary = f"tracing failed with {type(error).__name__}: {summary}"
    return ExportError("".join([*layers[-1:], summary]))
