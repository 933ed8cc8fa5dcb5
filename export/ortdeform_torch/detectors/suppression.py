"""Non-maximum suppression as one ONNX node, for a trace."""

from typing import Any

import torch
from torch import Tensor

from ..intrusions import untraced

_NO_LIMIT = 2**31 - 1
_ENOUGH_FOR_A_TRACE = 23


def nms(boxes: Tensor, scores: Tensor, overlap: float, most: int = _NO_LIMIT) -> Tensor:
    class Suppression(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, boxes: Tensor, scores: Tensor) -> Tensor:
            """A trace records no values, and is quicker with few boxes. Their number varies, so
            that it shows if it is frozen."""
            with untraced():
                count = _ENOUGH_FOR_A_TRACE + scores.numel() % _ENOUGH_FOR_A_TRACE
                kept = scores.flatten().argsort(descending=True)[: min(most, count)]
            return kept.clone()  # The tracer must see the result being made.

        @staticmethod
        def symbolic(graph: Any, boxes: Any, scores: Any) -> Any:
            def constant(value: Any) -> Any:
                return graph.op("Constant", value_t=torch.tensor(value))

            rows = graph.op(
                "NonMaxSuppression", boxes, scores, constant([most]), constant([float(overlap)])
            )
            return graph.op("Gather", rows, constant(2), axis_i=1)

    indices: Tensor = Suppression.apply(boxes[None], scores[None, None])
    return indices


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """Each class is moved clear of the others."""
    apart = boxes + (idxs.to(boxes.dtype) * (boxes.max() + 1))[:, None]
    indices: Tensor = torch.ops.torchvision.nms(apart, scores, iou_threshold)
    return indices
