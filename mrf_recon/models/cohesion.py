"""Notice a histogram from another vocabulary.

Windows overlap, so in a real image every word has a good neighbour in the bag. Under the wrong
vocabulary the ids stand for unrelated words, and the bag is no more cohesive than a random one.
"""

import numpy as np

from mrf_recon._utils.threads import one_blas_thread
from mrf_recon.features.geometry import half_offsets
from mrf_recon.models.model import Model
from mrf_recon.models.terms.adjacency import CountAdjacency, FactoredAdjacency

MISMATCH = (
    "these words fit together no better than random ones, so the picture means nothing; "
    "a histogram from another vocabulary needs a model trained with that vocabulary"
)
_BAGS = 24


def is_plausible(model: Model, words: np.ndarray) -> bool:
    """False only if the model can tell, and these distinct words look random."""
    test = model.info.get("cohesion")
    return (
        not test or len(words) < test["fewest_words"] or _cohesion(model, words) > test["threshold"]
    )


def calibrate(model: Model, grids: np.ndarray) -> dict[str, float] | None:
    """The test's settings, or None if it can't separate these grids' bags from random ones."""
    rng = np.random.default_rng(0)
    bags = [np.unique(grid) for grid in grids[rng.permutation(len(grids))[:_BAGS]]]
    fewest = max(20, int(0.4 * np.median([len(bag) for bag in bags])))
    bags = [bag for bag in bags if len(bag) >= fewest]
    if len(bags) < _BAGS // 2:
        return None
    chance = [_cohesion(model, rng.choice(model.n_words, len(bag), replace=False)) for bag in bags]
    threshold = float(np.mean(chance) + 6 * np.std(chance))
    if min(_cohesion(model, bag) for bag in bags) <= 1.5 * abs(threshold):
        return None
    return {"fewest_words": fewest, "threshold": threshold}


def _cohesion(model: Model, words: np.ndarray) -> float:
    """How much cheaper each word's best neighbours are than in random bags, times √(words)."""
    rng = np.random.default_rng(len(words))
    adjacency = model.terms["adjacency"]
    assert isinstance(adjacency, CountAdjacency | FactoredAdjacency)
    offsets = half_offsets(adjacency.radius)
    beside = [offsets.index((0, 1)), offsets.index((1, 0))]

    def best_neighbours(bag: np.ndarray) -> float:
        with one_blas_thread():
            tables = adjacency.pairwise(bag, beside)
        tables[:, np.arange(len(bag)), np.arange(len(bag))] = np.inf
        return float(tables.min(axis=1).mean() + tables.min(axis=2).mean())

    chance = [
        best_neighbours(rng.choice(model.n_words, len(words), replace=False)) for _ in range(3)
    ]
    return float((np.mean(chance) - best_neighbours(words)) * np.sqrt(len(words)))
