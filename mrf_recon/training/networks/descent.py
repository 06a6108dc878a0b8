"""What the networks' training has in common."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from mrf_recon.errors import InputError
from mrf_recon.training.recipe import Schedule

_FEATURES = 160


def _whitened(vocabulary: np.ndarray) -> torch.Tensor:
    """Square-rooted, decorrelated centroids with unit mean variance, whatever their scale."""
    roots = np.sign(vocabulary) * np.sqrt(np.abs(vocabulary, dtype=np.float64))
    roots -= roots.mean(axis=0)
    variances, axes = np.linalg.eigh(roots.T @ roots)
    variances, axes = variances[-_FEATURES:], axes[:, -_FEATURES:]
    features = roots @ axes / np.sqrt(variances + 0.05 * variances.mean())
    return torch.from_numpy(features / features.std()).float()


class WordMap(nn.Module):
    """A word's vector as a function of its centroid, so rare words borrow from similar ones."""

    def __init__(
        self, vocabulary: np.ndarray, hidden: int, width: int, orthogonal: bool = False
    ) -> None:
        super().__init__()
        self.features = _whitened(vocabulary)
        inputs = self.features.shape[1]
        self.linear = nn.Linear(inputs, width, bias=False)
        if orthogonal:
            nn.init.orthogonal_(self.linear.weight)
        self.mlp = nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, width))

    def forward(self, words: torch.Tensor | None = None) -> torch.Tensor:
        """The vectors of these words, or of all."""
        features = self.features if words is None else self.features[words]
        return self.linear(features) + self.mlp(features)


class DiagonalLoss(torch.autograd.Function):
    """Cross-entropy of (batch, sites, sites) scores with targets on the diagonal.

    The stock loss makes five float32 arrays of that size, which takes longer than the network.
    """

    @staticmethod
    def forward(context: Any, scores: torch.Tensor) -> torch.Tensor:
        odds = scores.softmax(2)
        own = odds.diagonal(dim1=1, dim2=2)
        loss = -own.float().clamp(min=1e-30).log().mean()
        own -= 1
        context.save_for_backward(odds)
        return loss

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        (odds,) = context.saved_tensors
        return odds.mul_(float(gradient) / (len(odds) * odds.shape[1]))


def descend(
    loss: Callable[[], torch.Tensor],
    optimisers: Sequence[torch.optim.Optimizer],
    schedule: Schedule,
    examples: int,
    title: str,
    quiet: bool,
) -> None:
    """Minimise `loss`, which draws its own batch: a short warm-up, then a linear decay to zero."""
    steps = min(schedule.max_steps, math.ceil(schedule.epochs * examples / schedule.batch))
    warm_up = min(100, steps / 10)
    rates = [
        torch.optim.lr_scheduler.LambdaLR(o, lambda t: min((t + 1) / warm_up, 1 - t / steps))
        for o in optimisers
    ]
    parameters = [p for o in optimisers for group in o.param_groups for p in group["params"]]
    # Emulated bfloat16 is some fifteen times slower than float32.
    bfloat16 = schedule.bfloat16 and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    recent = 0.0
    with tqdm(range(steps), desc=title, unit="step", disable=quiet, mininterval=1) as bar:
        for step in bar:
            with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
                value = loss()
            if not value.isfinite():
                raise InputError(f"training the {title} diverged; lower its rate in the recipe")
            value.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            for optimiser, rate in zip(optimisers, rates, strict=True):
                optimiser.step()
                optimiser.zero_grad()
                rate.step()
            recent += (value.item() - recent) / min(step + 1, 100)
            bar.set_postfix_str(f"loss {recent:.4f}", refresh=False)
