"""The cardinality constraint: prices impose it softly, and assignment exactly."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment

from mrf_recon.inference.kernels.transport import new_plan, place, place_greedily

_SMALL_ASSIGNMENT = 500_000  # entries
_WORK_A_CALL = 10_000_000  # some milliseconds


def assign(
    costs: np.ndarray, capacity: np.ndarray | None, hurry: Callable[[], bool] = bool
) -> np.ndarray:
    """The labelling of least total (n, L) cost that uses label l at most `capacity[l]` times.

    Once `hurry()` is true, the remaining sites are placed greedily.
    """
    if capacity is None:
        return costs.argmin(axis=1)
    n, size = costs.shape
    if n * capacity.sum() <= _SMALL_ASSIGNMENT:
        tokens = np.repeat(np.arange(size), capacity)
        return tokens[linear_sum_assignment(costs[:, tokens])[1]]
    # In a random order, the prices are nearly right from the time that the first labels fill up.
    plan, order = new_plan(costs, capacity), np.random.default_rng(0).permutation(n)
    scratch, step = (
        (np.empty(size), np.empty((2, size), np.int64)),
        1 + _WORK_A_CALL // (size * (size + 50)),
    )
    for start in range(0, n, step):
        if hurry():
            place_greedily(plan, order[start:])
            break
        place(plan, order[start : start + step], *scratch)
    return plan.labels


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
