"""Muon (Jordan et al., 2024): momentum, with each matrix's update made orthogonal.

PyTorch's own always works in bfloat16, which is very slow on processors that only emulate it. It
also takes one matrix at a time, which leaves a GPU waiting.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

_MOMENTUM = 0.95
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315  # the paper's coefficients
_ITERATIONS = 5
_ADAMW_RMS = 0.2  # updates are as large as AdamW's, so that both can share one rate


class Muon(torch.optim.Optimizer):
    """For matrices and stacks of them, with Nesterov momentum and decoupled weight decay."""

    def __init__(self, matrices: Iterable[torch.Tensor], rate: float, decay: float) -> None:
        super().__init__(matrices, {"lr": rate, "decay": decay})
        for matrix in self.param_groups[0]["params"]:
            self.state[matrix]["average"] = torch.zeros_like(matrix)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every matrix that has a gradient. Those of one shape are handled together."""
        (group,) = self.param_groups
        by_shape = defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is not None:
                by_shape[matrix.shape].append(matrix)
        for shape, matrices in by_shape.items():
            directions = []
            for matrix in matrices:
                average = self.state[matrix]["average"].lerp_(matrix.grad, 1 - _MOMENTUM)
                directions.append(matrix.grad.lerp(average, _MOMENTUM))
            updates = _orthogonal(torch.stack(directions).flatten(0, -3)).reshape(-1, *shape)
            size = group["lr"] * _ADAMW_RMS * max(shape[-2:]) ** 0.5
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["decay"]).sub_(update, alpha=size)


def _orthogonal(matrices: torch.Tensor) -> torch.Tensor:
    """Bring the singular values of each of a stack of matrices close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    linear, cubic, quintic = _NEWTON_SCHULZ
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        x = torch.baddbmm(x, polynomial, x, beta=linear)
    return x
