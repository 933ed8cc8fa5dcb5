"""Reading a model from wherever the user has it."""

import mmap
import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, EncodeError

ModelSource = str | os.PathLike[str] | bytes | onnx.ModelProto


def read_model(source: ModelSource) -> onnx.ModelProto:
    """Return the model, leaving any external data on disk. A `ModelProto` is not copied."""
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


def to_bytes(model: onnx.ModelProto) -> bytes:
    try:
        return bytes(model.SerializeToString())
    except EncodeError as error:
        raise ValueError(
            "The model is over 2 GB, and cannot be opened from memory. Save the result of "
            "`optimize` with external data, and open that file."
        ) from error


def folder_of(source: ModelSource) -> str | None:
    """Where the model's external data lies, if that is known."""
    return str(Path(source).parent) if isinstance(source, str | os.PathLike) else None


def embed_external_data(model: onnx.ModelProto, source: ModelSource) -> None:
    """Load the tensors that lie beside the file `source`, so that `model` stands alone."""
    if folder := folder_of(source):
        onnx.load_external_data_for_model(model, folder)
