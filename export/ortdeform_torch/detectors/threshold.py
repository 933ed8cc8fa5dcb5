"""A detector's lowest score, as a constant that can be found in its graph.

A trained model may find nothing in our pictures. Its trace would then leave out all that follows a
detection, and its check would compare nothing. So it is traced with a threshold of almost 0, and
the real one is put in afterwards.
"""

import numpy as np
import onnx_ir as ir

from ..exporting.errors import ExportError

ALMOST_ZERO = 1.234375 * 2.0**-100  # Exact in float32, and no model's own constant.
ABOVE_ANY_SCORE = 2.0


class Threshold:
    def __init__(self, model: ir.Model, own: float | None) -> None:
        """Give the traced graph the threshold that is its `own`, if it has one."""
        self._constants = [node for node in model.graph.all_nodes() if _is_marker(node)]
        if own is not None:
            if not self._constants:
                raise ExportError("the head does not compare its scores with its threshold")
            self.set(own)

    def set(self, value: float) -> None:
        for node in self._constants:
            marker = node.attributes["value"].as_tensor().numpy()
            node.attributes.add(ir.AttrTensor("value", ir.tensor(np.full_like(marker, value))))
            node.outputs[0].const_value = None


def _is_marker(node: ir.Node) -> bool:
    tensor = node.attributes.get_tensor("value") if node.op_type == "Constant" else None
    return tensor is not None and tensor.size == 1 and tensor.numpy().item() == ALMOST_ZERO
