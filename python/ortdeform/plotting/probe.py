"""Running a model once, and keeping what says where its layers looked."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from PIL import Image

from ..detection.detector import image_input
from ..detection.images import MAX_PIXELS
from ..detection.outputs import find_decoder
from ..detection.preprocessing import Preprocessing
from ..graph import for_plugin, without_cpu_operators
from ..graph.helpers.reading import input_of, is_ours
from ..graph.report import Report
from ..library import library_path, quiet_options
from ..operators import DOMAIN, POOLINGS
from ..runtime.sessions import open_rewritten
from ..storage.models import ModelSource

WINDOWS = ("Conv", "DeformConv", "MaxPool", "AveragePool")
CROPS = ("Pad", "Slice")
ATTENTION_INPUTS = ("locations", "weights", "origins", "scales")


class Probe:
    def __init__(
        self, model: ModelSource, picture: Image.Image, preprocessing: Preprocessing | None
    ) -> None:
        self._names: dict[tuple[ir.Value, str], str] = {}
        self.ranked: list[ir.Value | None] = []
        """What each TopK after the last attention reads."""
        options = quiet_options()
        options.register_custom_ops_library(library_path())
        passes = [without_cpu_operators, *for_plugin(), self._instrument]
        opened = open_rewritten(model, passes, options)

        self.decode = find_decoder(opened.get_outputs()[: -len(self._names)])
        entry = image_input(model, opened, preprocessing, MAX_PIXELS, self.decode)
        entry.heed_own_resizing(model)
        self.input = entry.prepare(picture)
        names = [entry.name for entry in opened.get_outputs()]
        self.outputs: Mapping[str, NDArray[Any]] = dict(
            zip(names, opened.run(None, self.input.feed), strict=True)
        )

    def own_outputs(self) -> list[NDArray[Any]]:
        return list(self.outputs.values())[: -len(self._names)]

    def nodes(self, *op_types: str) -> list[ir.Node]:
        return [node for node in self.graph if is_ours(node, op_types)]

    def shape(self, value: ir.Value | None) -> NDArray[np.int64]:
        assert value is not None
        return self.outputs[self._names[value, "Shape"]]

    def given(self, value: ir.Value | None) -> NDArray[Any] | None:
        return None if value is None else self.outputs[self._names[value, "Identity"]]

    def _instrument(self, model: ir.Model, _: Report) -> bool:
        self.graph = model.graph
        if not self.nodes("DeformConv", "DeformAttention", *POOLINGS):
            raise ValueError(
                "The model has no deformable node that can be drawn: DCNv3 cannot, "
                "nor can one in a branch or a loop"
            )
        model.opset_imports.setdefault("", 19)
        for node in list(self.graph):
            if node.op_type in (*WINDOWS, *CROPS, *POOLINGS):
                for value in (*node.inputs[:2], node.outputs[0]):
                    self._watch(value, "Shape")
                for value in node.inputs[1:] if node.op_type in (*CROPS, *POOLINGS) else ():
                    self._watch(value, "Identity")
        for conv in self.nodes("DeformConv"):
            self._watch(input_of(conv, "offset"), "Identity")
        for attention in self.nodes("DeformAttention")[-1:]:
            for name in ATTENTION_INPUTS:
                self._watch(input_of(attention, name), "Identity")
            later = list(self.graph)[self.graph.index(attention) :]
            self.ranked = [node.inputs[0] for node in later if node.op_type == "TopK"]
            for scores in self.ranked:
                self._watch(scores, "Identity")
        return True

    def _watch(self, value: ir.Value | None, op_type: str) -> None:
        if value is not None and (value, op_type) not in self._names:
            self._names[value, op_type] = name = f"{DOMAIN}/watched_{len(self._names)}"
            self.graph.append(
                ir.node(op_type, [value], outputs=[output := ir.val(name)], name=name)
            )
            self.graph.outputs.append(output)
