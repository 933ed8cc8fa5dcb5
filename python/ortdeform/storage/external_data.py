"""A model's tensors, and the files beside it in which some of them lie.

A tensor that `locate_data` has found has an absolute location. Any other cannot be read.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx_ir as ir

CAN_DELETE_MAPPED_FILES = os.name != "nt"  # Both onnx-ir and ONNX Runtime map external data.


def locate_data(model: ir.Model, path: Path) -> None:
    """Find the data of the model that came from `path`."""
    files = {location: _data_file(path, location) for location in data_locations(model)}

    def located(tensor: ir.ExternalTensor) -> ir.ExternalTensor:
        file = files[str(tensor.location)]
        if not file.is_file() or file.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
            fault = "cut short" if file.is_file() else "missing"
            raise ValueError(f"{path} keeps its data in {file}, which is {fault}")
        place = file, tensor.offset, tensor.length
        return ir.ExternalTensor(*place, tensor.dtype, shape=tensor.shape, name=tensor.name)

    _replace_external(model, located, initializers_too=True)


def copy_data(model: ir.Model, source: Path, target: Path) -> None:
    """Give the model at `target` those of its data files that it has at `source`."""
    for location in data_locations(model):
        if (file := _data_file(source, location)).is_file():
            (copy := _data_file(target, location)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def _data_file(model: Path, location: str) -> Path:
    """ONNX Runtime's rule: it lies in the model's folder, or in that of the file to which the model
    is a link. onnx-ir's own refuses Hugging Face's cache, and any file that has a hard link."""
    file = (model.parent / location).resolve()
    if not any(map(file.is_relative_to, (model.parent.resolve(), model.resolve().parent))):
        raise ValueError(f"{model} keeps its data in {file}, which is outside its folder")
    return file


def data_locations(model: ir.Model) -> set[str]:
    return {str(t.location) for t in tensors_of(model) if isinstance(t, ir.ExternalTensor)}


def is_readable(tensor: ir.TensorProtocol) -> bool:
    return not isinstance(tensor, ir.ExternalTensor) or Path(tensor.location).is_absolute()


def load_data(model: ir.Model, initializers_too: bool) -> None:
    def loaded(tensor: ir.ExternalTensor) -> ir.TensorProtocol:
        if not is_readable(tensor):
            return tensor
        return ir.Tensor(tensor.numpy(), tensor.dtype, name=tensor.name)

    _replace_external(model, loaded, initializers_too)


def tensors_of(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    yield from (v.const_value for v in initializers_of(model) if v.const_value is not None)
    yield from (attribute.as_tensor() for _, attribute in _tensor_attributes(model))


def initializers_of(model: ir.Model) -> Iterator[ir.Value]:
    return (value for graph in model.graphs() for value in graph.initializers.values())


def _tensor_attributes(model: ir.Model) -> list[tuple[ir.Node, ir.Attr]]:
    return [
        (node, attribute)
        for graph in (model.graph, *(function.graph for function in model.functions.values()))
        for node in graph.all_nodes()
        for attribute in node.attributes.values()
        if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref()
    ]


def _replace_external(
    model: ir.Model,
    replacement: Callable[[ir.ExternalTensor], ir.TensorProtocol],
    initializers_too: bool,
) -> None:
    for node, attribute in _tensor_attributes(model):
        if isinstance(attribute.value, ir.ExternalTensor):
            node.attributes.add(ir.AttrTensor(attribute.name, replacement(attribute.value)))
    for value in initializers_of(model) if initializers_too else ():
        if isinstance(value.const_value, ir.ExternalTensor):
            value.const_value = replacement(value.const_value)
