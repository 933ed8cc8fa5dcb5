"""What the rewrites ask of a graph: our nodes, constants, and the windows of convolutions."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from ...operators import ALL_OPERATORS, DOMAIN
from ...storage.external_data import is_readable

# What exporters leave between a constant or a shape, and its use.
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Identity": np.asarray,
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
}
_ATTRIBUTE_TYPES = {
    **dict.fromkeys(["dilations", "kernel_shape", "pads", "strides"], ir.AttributeType.INTS),
    **dict.fromkeys(
        ["group", "int8", "mask_in_offset", "offset_group", "relu"], ir.AttributeType.INT
    ),
}


def convolutions(nodes: Iterable[ir.Node], domain: str = DOMAIN) -> list[ir.Node]:
    return [node for node in nodes if is_convolution(node, domain)]


def is_convolution(node: ir.Node, domain: str = DOMAIN) -> bool:
    """A malformed `DeformConv` does not count: it is left for its kernel to refuse, by name."""
    return (
        (node.domain, node.op_type) == (domain, "DeformConv")
        and all(input_of(node, name) for name in ("X", "W", "offset"))
        and all(a.type == _ATTRIBUTE_TYPES.get(name, a.type) for name, a in node.attributes.items())
    )


def is_ours(node: ir.Node, op_types: Collection[str] = ALL_OPERATORS) -> bool:
    return node.domain == DOMAIN and node.op_type in op_types


def is_standard(node: ir.Node, *op_types: str) -> bool:
    return node.domain == "" and node.op_type in op_types


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def input_of(node: ir.Node, name: str) -> ir.Value | None:
    """For one of our operators."""
    return input_at(node, ALL_OPERATORS[node.op_type].inputs.index(name))


def only_reader(value: ir.Value) -> ir.Node | None:
    """The one node that reads `value`, once and in the same graph, if nothing else does."""
    uses, producer = list(value.uses()), value.producer()
    if len(uses) != 1 or value.is_graph_output() or producer is None:
        return None
    return uses[0].node if uses[0].node.graph is producer.graph else None


def channel_count(value: ir.Value | None) -> int | None:
    if value is None:
        return None
    if value.shape is not None and len(value.shape) == 4 and isinstance(value.shape[1], int):
        return value.shape[1]
    producer = value.producer()
    if producer is None or not is_standard(producer, "Conv"):
        return None
    weights = filters_of(input_at(producer, 1))
    return None if weights is None else int(weights.shape.numpy()[0])


def filters_of(value: ir.Value | None) -> ir.TensorProtocol | None:
    """A two-dimensional convolution's stored weights, for their shape and type. Nothing is read."""
    source = _source_of(value)
    tensor = ir.convenience.get_const_tensor(source) if source else None
    return tensor if tensor is not None and len(tensor.shape) == 4 else None


def stored_weights(node: ir.Node, value: ir.Value | None) -> ir.TensorProtocol | None:
    """A float32 tensor that the node's kernel gets as a constant. An outer graph's is not one."""
    source = _source_of(value)
    if source is None or source.graph is not node.graph:
        return None
    tensor = ir.convenience.get_const_tensor(source)
    return tensor if tensor is not None and tensor.dtype == ir.DataType.FLOAT else None


def _source_of(value: ir.Value | None) -> ir.Value | None:
    """Exporters share equal weights through Identity. An input's default is not a constant."""
    while value and (producer := value.producer()) and is_standard(producer, "Identity"):
        value = producer.inputs[0]
    return None if value is None or value.is_graph_input() else value


def kernel_of(weights: ir.Value | None) -> list[int] | None:
    """The height and width of a convolution's weights, whether they are stored or computed."""
    filters = filters_of(weights)
    kernel = fixed_plane(weights) if filters is None else list(filters.shape.numpy()[2:])
    return kernel if kernel and min(kernel) > 0 else None


def fixed_plane(value: ir.Value | None) -> list[int] | None:
    sizes = list(value.shape or ())[2:] if value else []
    fixed = [size for size in sizes if isinstance(size, int)]
    return fixed if len(fixed) == len(sizes) == 2 else None


class Window(NamedTuple):
    """Along each axis, a convolution turns n pixels into (n + margin) // stride + 1."""

    margins: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(
        cls,
        kernel: Sequence[int],
        pads: Sequence[int],
        strides: Sequence[int],
        dilations: Sequence[int],
    ) -> "Window":
        margins = (pads[i] + pads[i + 2] - dilations[i] * (kernel[i] - 1) - 1 for i in range(2))
        return cls(tuple(margins), tuple(strides))

    def over(self, plane: list[int]) -> list[int]:
        return [(n + m) // stride + 1 for n, m, stride in zip(plane, *self, strict=True)]


def window_of(conv: ir.Node) -> Window | None:
    weights, attributes = filters_of(input_at(conv, 1)), conv.attributes
    pads, strides = attributes.get_ints("pads", [0] * 4), attributes.get_ints("strides", [1, 1])
    dilations = attributes.get_ints("dilations", [1, 1])
    is_explicit = attributes.get_string("auto_pad", "NOTSET") == "NOTSET"
    if weights is None or not is_explicit or (len(pads), len(strides), len(dilations)) != (4, 2, 2):
        return None
    kernel = weights.shape.numpy()[2:]
    return Window.of(kernel, pads, strides, dilations) if min(strides) > 0 else None


def ints_of(node: ir.Node, index: int, attribute: str, default: list[int]) -> list[int]:
    """An input, which old opsets have as an attribute. Empty if it is not constant."""
    if (value := input_at(node, index)) is None:
        return list(node.attributes.get_ints(attribute, default))
    constant = constant_of(value)
    return [] if constant is None else constant.flatten().tolist()


def constant_of(value: ir.Value | None, depth: int = 6) -> NDArray[Any] | None:
    """The value's contents, if they are the same in every run and `depth` nodes make them."""
    if value is None or value.is_graph_input():  # Even with an initializer, a caller can set it.
        return None
    if (tensor := ir.convenience.get_const_tensor(value)) is not None:
        return tensor.numpy() if is_readable(tensor) else None
    node = value.producer()
    if node is None or depth == 0 or not is_standard(node, "Gather", "Div", *_ARITHMETIC):
        return None
    if node.op_type == "Gather":
        return _gathered_channel_count(node)
    operands = [constant_of(operand, depth - 1) for operand in node.inputs]
    if any(operand is None for operand in operands):
        return None
    if node.op_type == "Div":
        return _quotient(*operands)
    return np.asarray(_ARITHMETIC[node.op_type](*operands))


def per_channel_constant(value: ir.Value | None, channels: int) -> NDArray[np.float64] | None:
    """One number for each channel, if that is how the constant broadcasts against NCHW."""
    constant = constant_of(value)
    if constant is None:
        return None
    if (1,) * (4 - constant.ndim) + constant.shape not in [(1, 1, 1, 1), (1, channels, 1, 1)]:
        return None
    return np.broadcast_to(constant.astype(np.float64).flatten(), channels)


def _gathered_channel_count(gather: ir.Node) -> NDArray[np.int64] | None:
    shape = gather.inputs[0].producer() if gather.inputs[0] else None
    if shape is None or not is_standard(shape, "Shape") or shape.attributes:
        return None
    index, channels = constant_of(gather.inputs[1]), channel_count(shape.inputs[0])
    if index is None or channels is None or (index != 1).any():
        return None
    return np.full_like(index, channels)


def _quotient(dividend: Any, divisor: Any) -> NDArray[Any] | None:
    are_sizes = dividend.dtype == np.int64 and (dividend >= 0).all() and (divisor > 0).all()
    return np.asarray(dividend // divisor) if are_sizes else None
