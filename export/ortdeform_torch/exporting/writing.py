"""Writing a graph as a file of the versions that were asked for."""

from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from .errors import ExportError

_DEFAULT_IR_VERSION = 9  # The newest that ONNX Runtime 1.17 reads.
_MAX_INLINE_BYTES = 2_000_000_000  # A protobuf holds 2 GiB, and the graph needs some of that.


def write_model(
    graph: onnx.ModelProto, path: Path, opset: int, ir_version: int | None, external_data: bool
) -> list[Path]:
    """Return the files written, in the order in which to publish them."""
    model = ir.serde.deserialize_model(graph)
    if model.opset_imports.get("", opset) != opset:
        raise ExportError(f"the model needs opset {model.opset_imports['']}, not {opset}")
    model.opset_imports[""] = opset
    # The metadata holds stack traces, with the paths of the user's machine.
    ClearMetadataAndDocStringPass()(model)
    lowest = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    model.ir_version = ir_version or max(_DEFAULT_IR_VERSION, lowest)

    tensors = [value.const_value for value in model.graph.initializers.values()]
    too_large = sum(tensor.nbytes for tensor in tensors if tensor is not None) > _MAX_INLINE_BYTES
    data = path.with_name(f"{path.name}.data") if external_data or too_large else None
    ir.save(model, path, format="protobuf", external_data=data.name if data else None)
    return [data, path] if data and data.exists() else [path]
