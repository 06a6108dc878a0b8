"""What storing does to a batch of (batch, cells, K) counts, as it looks once it is read again.

The last four imitate the audit's defences together with the attacker's ways to undo them.
"""

from collections.abc import Callable

import numpy as np
import torch

from mrf_recon.features.bag import DEFENDED
from mrf_recon.training.networks.devices import sent

Damage = Callable[[torch.Tensor, torch.Tensor, np.random.Generator], torch.Tensor]


def binarised(counts: torch.Tensor) -> torch.Tensor:
    """Only which words occur is kept. The reader gives the rest to words that tend to repeat."""
    present = (counts > 0).float()
    repeats = ((counts - present).sum((0, 1)) + 0.5) / (present.sum((0, 1)) + 5)
    return _filled(present, counts, present * repeats)


def subsampled(counts: torch.Tensor, _: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """A random share of the descriptors is kept."""
    kept = torch.binomial(counts.ceil(), torch.full_like(counts, rng.uniform(0.08, 0.7)))
    return kept * counts / counts.ceil().clamp(min=1)


def in_8_bits(counts: torch.Tensor, _: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Values are rounded to 256 levels, of which an index may use only the lowest."""
    return (counts / counts.amax((1, 2), keepdim=True) * rng.choice([255, 60, 25])).round()


def common_words_lost(
    counts: torch.Tensor, vocabulary: torch.Tensor, rng: np.random.Generator
) -> torch.Tensor:
    """The commonest words have an idf of 0, so the reader estimates their counts."""
    usual = counts.mean((0, 1))
    lost = usual >= usual.quantile(1 - rng.uniform(0.005, 0.3))
    return _filled(counts * ~lost, counts, lost * _expected(counts * ~lost, vocabulary, rng))


def merged(
    counts: torch.Tensor, vocabulary: torch.Tensor, rng: np.random.Generator
) -> torch.Tensor:
    """Similar words are added up, and the sum is shared among them again."""
    group = _groups(vocabulary, rng.choice([5, 15, 50]), rng)
    return _shared(counts, group, counts.mean((0, 1)) + 1e-3)


def top_k(counts: torch.Tensor, vocabulary: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Only each cell's largest values are kept, and the gap is filled with likely words."""
    ranks = (counts + 1e-3 * torch.rand_like(counts)).argsort(descending=True).argsort()
    kept = counts * (ranks <= (counts > 0).sum(2, keepdim=True) / rng.uniform(2, 10))
    return _filled(kept, counts, (kept == 0) * _expected(kept, vocabulary, rng))


def noisy(counts: torch.Tensor, _: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Gaussian noise is added, and values that may be mere noise are shrunk away."""
    deviation = rng.uniform(0.5, 3) * counts.square().mean((1, 2), keepdim=True).sqrt()
    values = (counts + deviation * torch.randn_like(counts)).clamp(min=0)
    return values * torch.sigmoid(3 * (values / deviation - 2)) * (values > deviation)


# Each with the share of its counts that a reader would call estimated. It can't know of the rest.
DAMAGES: list[tuple[Damage, float]] = [
    (subsampled, 0.0),
    (in_8_bits, 0.0),
    (common_words_lost, 0.15),
    (merged, DEFENDED),
    (top_k, DEFENDED),
    (noisy, DEFENDED),
]


def _groups(vocabulary: torch.Tensor, size: int, rng: np.random.Generator) -> torch.Tensor:
    """(K,) a group for each word, of about `size` similar words."""
    leaders = rng.choice(len(vocabulary), max(len(vocabulary) // size, 2), replace=False)
    return torch.cdist(vocabulary, vocabulary[sent(leaders, vocabulary.device)]).argmin(1)


def _shared(counts: torch.Tensor, group: torch.Tensor, odds: torch.Tensor) -> torch.Tensor:
    """Each group's total count, shared among its words by their (K,) odds."""
    totals = torch.zeros_like(counts).index_add_(2, group, counts)
    group_odds = torch.zeros_like(odds).index_add_(0, group, odds)
    return totals[..., group] * odds / group_odds[group]


def _expected(
    known: torch.Tensor, vocabulary: torch.Tensor, rng: np.random.Generator
) -> torch.Tensor:
    """Odds for each word, from the known counts of the words like it."""
    return _shared(known, _groups(vocabulary, 6, rng), torch.ones_like(known[0, 0])) + 1e-3


def _filled(known: torch.Tensor, counts: torch.Tensor, odds: torch.Tensor) -> torch.Tensor:
    """`known`, with what each cell lacks of its true total shared out by the odds."""
    spare = (counts.sum(2, keepdim=True) - known.sum(2, keepdim=True)).clamp(min=0)
    return known + spare * odds / odds.sum(2, keepdim=True).clamp(min=1e-9)
