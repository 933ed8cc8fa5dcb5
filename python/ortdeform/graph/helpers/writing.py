"""Writing a small model of standard nodes in float32."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir


class GraphWriter:
    """Each call appends a node. An input that is not a value becomes a constant."""

    def __init__(self, opset: int) -> None:
        self._graph = ir.Graph([], [], nodes=[], opset_imports={"": opset}, name="graph")

    def input(self, name: str, shape: Sequence[int]) -> ir.Value:
        self._graph.inputs.append(value := ir.val(name, ir.DataType.FLOAT, list(shape)))
        return value

    def __call__(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        return self.several(1, op_type, *inputs, **attributes)[0]

    def several(
        self, outputs: int, op_type: str, *inputs: Any, **attributes: Any
    ) -> Sequence[ir.Value]:
        values = [
            x if isinstance(x, ir.Value) else self("Constant", value=ir.tensor(np.asarray(x)))
            for x in inputs
        ]
        self._graph.append(node := ir.node(op_type, values, attributes, num_outputs=outputs))
        return node.outputs

    def model(self, result: ir.Value) -> ir.Model:
        result.dtype = ir.DataType.FLOAT
        self._graph.outputs.append(result)
        return ir.Model(self._graph, ir_version=9)
