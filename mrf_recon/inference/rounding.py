"""The cardinality constraint: prices impose it softly, and assignment exactly."""

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment, linprog

_SMALL_ASSIGNMENT = 500_000  # entries
_USES_A_LABEL = 8


def assign(costs: np.ndarray, capacity: np.ndarray | None) -> np.ndarray:
    """The labelling of least total (n, L) cost that uses label l at most `capacity[l]` times."""
    if capacity is None:
        return costs.argmin(axis=1)
    n, size = costs.shape
    if n * capacity.sum() <= _SMALL_ASSIGNMENT or capacity.sum() < _USES_A_LABEL * size:
        tokens = np.repeat(np.arange(size), capacity)
        return tokens[linear_sum_assignment(costs[:, tokens])[1]]
    # Many sites and few labels: the transportation problem is far smaller than the Hungarian
    # method's square matrix, and its vertices are whole.
    plan = linprog(
        costs.ravel(),
        A_ub=sparse.kron(np.ones((1, n)), sparse.eye_array(size)),
        b_ub=capacity,
        A_eq=sparse.kron(sparse.eye_array(n), np.ones((1, size))),
        b_eq=np.ones(n),
        method="highs-ipm",
    )
    return plan.x.reshape(n, size).argmax(axis=1)


def balance(
    costs: np.ndarray, prices: np.ndarray, capacity: np.ndarray, tight: bool, temperature: float
) -> np.ndarray:
    """Sinkhorn steps towards label prices at which softmin(costs + prices) meets the capacity.

    Prices of upper bounds stay non-negative, and are 0 where the bound is slack.
    """
    scores = (costs + prices) / temperature
    weights = np.exp(np.maximum(scores.min(axis=1, keepdims=True) - scores, -60))
    factor = np.ones(len(prices))
    ceiling = np.inf if tight else np.exp(np.minimum(prices / temperature, 60))
    for _ in range(5):
        demand = (1 / (weights @ factor)) @ weights
        factor = np.minimum(np.maximum(capacity, 1e-9) / demand, ceiling)
    prices = prices - temperature * np.log(factor)
    return prices - prices.mean() if tight else np.maximum(prices, 0)


def random_labels(
    n_sites: int, n_labels: int, capacity: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """A random labelling within the capacity."""
    if capacity is None:
        return rng.integers(n_labels, size=n_sites)
    return rng.permutation(np.repeat(np.arange(n_labels), capacity))[:n_sites]


def repair(
    labels: np.ndarray, capacity: np.ndarray | None, priority: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Give surplus sites the unused labels at random. Sites early in `priority` keep theirs."""
    if capacity is None:
        return labels
    by_label = priority[np.argsort(labels[priority], kind="stable")]
    used = np.bincount(labels, minlength=len(capacity))
    rank = np.arange(len(labels)) - np.repeat(used.cumsum() - used, used)
    surplus = by_label[rank >= capacity[labels[by_label]]]
    labels = labels.copy()
    labels[surplus] = random_labels(len(surplus), len(used), np.maximum(capacity - used, 0), rng)
    return labels
