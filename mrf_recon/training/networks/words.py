"""What the networks on a grid of words share: a word's vector, and a loss over sites."""

from typing import Any

import numpy as np
import torch
from torch import nn

_FEATURES = 160


def _whitened(vocabulary: np.ndarray) -> torch.Tensor:
    """Square-rooted, decorrelated centroids with unit mean variance, whatever their scale."""
    roots = np.sign(vocabulary) * np.sqrt(np.abs(vocabulary, dtype=np.float64))
    roots -= roots.mean(axis=0)
    variances, axes = np.linalg.eigh(roots.T @ roots)
    variances, axes = variances[-_FEATURES:], axes[:, -_FEATURES:]
    features = roots @ axes / np.sqrt(variances + 0.05 * variances.mean())
    return torch.tensor(features / features.std()).float()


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

    def forward(self) -> torch.Tensor:
        """The vectors of all the words."""
        return self.linear(self.features) + self.mlp(self.features)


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
        return odds.mul_(gradient / (len(odds) * odds.shape[1]))
