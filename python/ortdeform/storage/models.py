"""Reading a model from wherever the user has it, and writing it again."""

import contextlib
import copy
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes.common import LiftConstantsToInitializersPass

from .external_data import data_locations, load_data, locate_data, tensors_of

ModelSource = str | os.PathLike[str] | bytes | onnx.ModelProto

_MAX_INLINE_BYTES = 2_000_000_000  # A protobuf holds 2 GiB, and the graph needs some of that.
_SMALLEST_EXTERNAL_BYTES = 1024  # Shape inference cannot read shapes and pads from outside.
_SPARSE = "sparse_initializers"  # onnx-ir has no place for them.
_ORT_FORMAT_MARK = slice(4, 8), b"ORTM"


class NotEditableError(ValueError):
    """ONNX Runtime may open this model, but we cannot rewrite it."""


def load_model(source: ModelSource) -> ir.Model:
    """An editable model, whose external data stays on disk until it is read."""
    model = load_graph(source)
    if isinstance(source, str | os.PathLike):
        locate_data(model, Path(source))
    return model


def load_graph(source: ModelSource) -> ir.Model:
    """An editable model, whose external data is neither looked for nor read."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "The given data"
    proto = _read(source, name)
    _suit_to_onnx_ir(proto.graph)
    with _within_onnx_ir():
        model = ir.serde.deserialize_model(proto)
    model.meta[_SPARSE] = proto.graph.sparse_initializer
    for location in data_locations(model):
        if Path(location).is_absolute():
            raise ValueError(f"{name} keeps its data in {location}, expected a relative path")
    return model


def is_ort_format(source: ModelSource) -> bool:
    """Whether it is what ONNX Runtime saves as `.ort`."""
    if isinstance(source, str | os.PathLike):
        if Path(source).is_dir():  # Windows would speak of permissions.
            raise IsADirectoryError(f"{source} is a folder, expected an ONNX file")
        with Path(source).open("rb") as file:
            source = file.read(8)
    place, mark = _ORT_FORMAT_MARK
    return isinstance(source, bytes) and source[place] == mark


def is_too_large(model: ir.Model) -> bool:
    """Whether its weights must lie outside its file."""
    return sum(tensor.nbytes for tensor in tensors_of(model)) > _MAX_INLINE_BYTES


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """The model with all the data inside it that can be read."""
    load_data(model, initializers_too=True)
    return _serialize(model)


def save_model(model: ir.Model, path: Path, data_name: str | None = None) -> None:
    """With `data_name`, the weights go into that file, beside `path`."""
    if is_too_large(model):  # Only initializers can go outside.
        LiftConstantsToInitializersPass()(model)
    load_data(model, initializers_too=data_name is None)
    if data_name is not None:
        ir.external_data.unload_from_model(
            model, path.parent, data_name, size_threshold_bytes=_SMALLEST_EXTERNAL_BYTES
        )
        if not data_locations(model):  # All were small.
            path.with_name(data_name).unlink(missing_ok=True)
    path.write_bytes(_serialize(model).SerializeToString())


def _read(source: ModelSource, name: str) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return copy.deepcopy(source)  # onnx-ir edits the tensors that it is given.
    if is_ort_format(source):
        raise NotEditableError(
            f"{name} is in ONNX Runtime's own format, which can only be run. Give the ONNX file"
        )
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


def _suit_to_onnx_ir(graph: onnx.GraphProto, is_nested: bool = False) -> None:
    if is_nested and graph.sparse_initializer:
        raise NotEditableError("The model cannot be rewritten: a subgraph has sparse initializers")
    # Of two with one name, onnx-ir keeps the last and ONNX Runtime the first.
    first = {tensor.name: index for index, tensor in reversed(list(enumerate(graph.initializer)))}
    for index in sorted(set(range(len(graph.initializer))) - set(first.values()), reverse=True):
        del graph.initializer[index]
    for node in graph.node:
        if isinstance(node.doc_string, bytes):  # A stack trace, in the encoding of its machine.
            node.doc_string = node.doc_string.decode(errors="replace")
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _suit_to_onnx_ir(attribute.g, is_nested=True)


def _serialize(model: ir.Model) -> onnx.ModelProto:
    with _within_onnx_ir():
        proto = ir.serde.serialize_model(model)
    proto.graph.sparse_initializer.extend(model.meta.get(_SPARSE, ()))
    return proto


@contextlib.contextmanager
def _within_onnx_ir() -> Iterator[None]:
    try:
        yield
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise NotEditableError(f"The model cannot be rewritten: {cause}") from error
