"""Models of one node, for timing and testing an operator through a session."""

from collections.abc import Collection, Mapping
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ...operators import DOMAIN, DOMAIN_VERSION


def single_node_model(
    op_type: str,
    inputs: Mapping[str, NDArray[Any] | None],
    attributes: Mapping[str, Any],
    *,
    domain: str = DOMAIN,
    constants: Collection[str] = (),
) -> onnx.ModelProto:
    """`inputs` are in the node's order, with None for one that is skipped. The output is `Y`."""
    given = {name: array for name, array in inputs.items() if array is not None}
    types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in given.items()}
    names = [name if name in given else "" for name in inputs]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, ["Y"], domain=domain, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(name, types[name], array.shape)
            for name, array in given.items()
            if name not in constants
        ],
        [helper.make_tensor_value_info("Y", types[names[0]], None)],
        [numpy_helper.from_array(given[name], name) for name in constants if name in given],
    )
    opsets = [helper.make_opsetid("", 19)]
    if domain == DOMAIN:
        opsets.append(helper.make_opsetid(DOMAIN, DOMAIN_VERSION))
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)
