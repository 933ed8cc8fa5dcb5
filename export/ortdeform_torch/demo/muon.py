"""The Muon optimizer (Jordan and others, 2024), which trains these detectors in far fewer steps.

PyTorch's own takes no filters, and computes in bfloat16, which many processors can only emulate.
"""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ADAMS_STEP = 0.2  # The typical size of its entries, so that one learning rate serves both.


class Muon(torch.optim.Optimizer):
    """Each step is Nesterov's momentum, with all its singular values made about equal."""

    def __init__(self, groups: list[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(groups, {"weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                direction = orthogonalised(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                size = group["lr"] * _ADAMS_STEP * max(direction.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(direction.view_as(weight), alpha=size)


def orthogonalised(matrix: Tensor) -> Tensor:
    """By five Newton-Schulz steps, with the authors' coefficients."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
