"""Writing a traced graph as a file of the versions that were asked for."""

from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from ortdeform.detection.metadata import Metadata
from ortdeform.graph import for_anywhere, rewrite
from ortdeform.graph.helpers.editing import inline_functions_holding
from ortdeform.graph.portable.ir_version import PORTABLE_IR_VERSION
from ortdeform.operators import OPERATORS, Precision
from ortdeform.storage.models import is_too_large, load_model, save_model

from .errors import ExportError


@dataclass(frozen=True)
class FileFormat:
    opset: int
    ir_version: int | None
    external_data: bool
    metadata: Metadata

    def write(
        self, traced: onnx.ModelProto, path: Path, precision: Precision | None, data_name: str
    ) -> None:
        self.save(self.finish(traced, precision), path, data_name)

    def finish(self, traced: onnx.ModelProto, precision: Precision | None) -> ir.Model:
        """Without a `precision`, the graph is not optimized."""
        model = load_model(traced)
        if (opset := model.opset_imports.setdefault("", self.opset)) != self.opset:
            raise ExportError(f"the model needs opset {opset}, not {self.opset}")
        # The metadata holds stack traces, with the paths of the user's machine.
        ClearMetadataAndDocStringPass()(model)
        self.metadata.write(model)
        if precision:
            rewrite(model, for_anywhere(precision, may_raise_opset=False))
        else:
            inline_functions_holding(model, lambda node: node.op_type in OPERATORS)
        lowest = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
        model.ir_version = self.ir_version or max(PORTABLE_IR_VERSION, lowest)
        return model

    def save(self, model: ir.Model, path: Path, data_name: str) -> None:
        """Any external data gets that name."""
        is_split = self.external_data or is_too_large(model)
        save_model(model, path, data_name if is_split else None)
