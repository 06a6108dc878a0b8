"""Muon (Jordan et al., 2024): momentum, with each matrix's update made orthogonal.

PyTorch's own always works in bfloat16. On processors that only emulate it, that takes longer than
the decoder's forward and backward passes together.
"""

from collections.abc import Iterable
from typing import Any

import torch

_MOMENTUM = 0.95
_FLOOR = 2e-3  # singular values below this share of the norm are noise, and stay small
_ADAMW_RMS = 0.2  # updates are as large as AdamW's, so that both can share one rate


class Muon(torch.optim.Optimizer):
    """For matrices only, in float32, with Nesterov momentum and decoupled weight decay."""

    def __init__(self, matrices: Iterable[torch.Tensor], rate: float, decay: float) -> None:
        super().__init__(matrices, {"lr": rate, "decay": decay})
        for matrix in self.param_groups[0]["params"]:
            self.state[matrix]["average"] = torch.zeros_like(matrix)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every matrix from its gradient."""
        for group in self.param_groups:
            for matrix in group["params"]:
                average = self.state[matrix]["average"].lerp_(matrix.grad, 1 - _MOMENTUM)
                update = _orthogonal(matrix.grad.lerp(average, _MOMENTUM))
                size = _ADAMW_RMS * max(matrix.shape) ** 0.5
                matrix.mul_(1 - group["lr"] * group["decay"]).sub_(update, alpha=group["lr"] * size)


def _orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    squares, axes = torch.linalg.eigh(matrix @ matrix.T + _FLOOR**2 * torch.eye(len(matrix)))
    return (axes * squares.rsqrt()) @ axes.T @ matrix
