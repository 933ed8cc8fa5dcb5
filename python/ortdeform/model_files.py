"""Reading a model from wherever the user has it, and writing it again."""

import mmap
import os
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes.common import LiftConstantsToInitializersPass

ModelSource = str | os.PathLike[str] | bytes | onnx.ModelProto

_MAX_INLINE_BYTES = 2_000_000_000  # A protobuf holds 2 GiB, and the graph needs some of that.
_SMALLEST_EXTERNAL_BYTES = 1024  # Shape inference cannot read shapes and pads from outside.
_FOLDER = "folder"
_SPARSE = "sparse_initializers"  # onnx-ir has no place for them.


def load_model(source: ModelSource) -> ir.Model:
    """An editable model, whose external data stays on disk until it is read."""
    proto = _read(source)
    model = ir.serde.deserialize_model(proto)
    model.meta[_SPARSE] = proto.graph.sparse_initializer
    if isinstance(source, str | os.PathLike):
        model.meta[_FOLDER] = Path(source).absolute().parent
        locate_data(model)
        _expect_data(model, source)
    return model


def locate_data(model: ir.Model) -> None:
    """Tell each external tensor the folder of the model's file."""
    for tensor in _external_tensors(model):
        tensor.base_dir = model.meta.get(_FOLDER, "")


def data_files(model: ir.Model) -> set[Path]:
    return {Path(tensor.path) for tensor in _external_tensors(model) if tensor.base_dir}


def is_too_large(model: ir.Model) -> bool:
    """Whether its weights must lie outside its file."""
    return sum(tensor.nbytes for tensor in _tensors(model)) > _MAX_INLINE_BYTES


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The model with all its data inside it."""
    _load_tensors(model, initializers_too=True)
    return _serialize(model)


def save_model(model: ir.Model, path: Path, data_name: str | None = None) -> None:
    """With `data_name`, the weights go into that file, beside `path`."""
    if is_too_large(model):  # Only initializers can go outside.
        LiftConstantsToInitializersPass()(model)
    _load_tensors(model, initializers_too=data_name is None)
    if data_name is not None:
        ir.external_data.unload_from_model(
            model, path.parent, data_name, size_threshold_bytes=_SMALLEST_EXTERNAL_BYTES
        )
    path.write_bytes(_serialize(model).SerializeToString())


def _expect_data(model: ir.Model, source: object) -> None:
    for tensor in _external_tensors(model):
        path = Path(tensor.path)
        if not path.is_file() or path.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
            fault = "cut short" if path.is_file() else "missing"
            raise ValueError(f"{source} keeps its data in {path}, which is {fault}")


def _read(source: ModelSource) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return source
    name = "The given data" if isinstance(source, bytes) else os.fspath(source)
    try:
        model = onnx.load_from_string(source) if isinstance(source, bytes) else _parse(Path(name))
    except DecodeError as error:
        raise ValueError(f"{name} is not an ONNX model, or is cut short") from error
    if not model.HasField("graph"):
        raise ValueError(f"{name} is not an ONNX model: it has no graph")
    return model


def _parse(path: Path) -> onnx.ModelProto:
    """Mapping the file spares a copy, which would take as long as opening the session does."""
    model = onnx.ModelProto()
    if path.stat().st_size > 0:
        with (
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
            memoryview(mapped) as content,
        ):
            model.ParseFromString(content)
    return model


def _serialize(model: ir.Model) -> onnx.ModelProto:
    proto = ir.serde.serialize_model(model)
    proto.graph.sparse_initializer.extend(model.meta.get(_SPARSE, ()))
    return proto


def _initializers(model: ir.Model) -> Iterator[ir.Value]:
    return (value for graph in model.graphs() for value in graph.initializers.values())


def _tensor_attributes(model: ir.Model) -> list[tuple[ir.Node, ir.Attr]]:
    return [
        (node, attribute)
        for graph in (model.graph, *(function.graph for function in model.functions.values()))
        for node in graph.all_nodes()
        for attribute in node.attributes.values()
        if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref()
    ]


def _tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    yield from (
        value.const_value for value in _initializers(model) if value.const_value is not None
    )
    yield from (attribute.as_tensor() for _, attribute in _tensor_attributes(model))


def _external_tensors(model: ir.Model) -> Iterator[ir.ExternalTensor]:
    return (tensor for tensor in _tensors(model) if isinstance(tensor, ir.ExternalTensor))


def _load_tensors(model: ir.Model, initializers_too: bool) -> None:
    for node, attribute in _tensor_attributes(model):
        node.attributes.add(ir.AttrTensor(attribute.name, _in_memory(attribute.as_tensor())))
    for value in _initializers(model) if initializers_too else ():
        if value.const_value is not None:
            value.const_value = _in_memory(value.const_value)


def _in_memory(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    """A model that came as bytes does not say where its data lies, and keeps its references."""
    if isinstance(tensor, ir.ExternalTensor) and tensor.base_dir:
        return ir.Tensor(tensor.numpy(), tensor.dtype, name=tensor.name)
    return tensor
