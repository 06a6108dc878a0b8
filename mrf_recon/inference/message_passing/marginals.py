"""Marginals of p(x) ∝ exp(−E(x)): exact on a forest, and otherwise by loopy BP if it converges."""

import logging
import math

import numpy as np
from scipy.special import softmax

from mrf_recon.inference.costs import Costs, weighted_tables
from mrf_recon.inference.kernels.jit import helper, kernel
from mrf_recon.inference.message_passing.propagation import Propagation
from mrf_recon.inference.run import Run

_TOLERANCE = 1e-4
_WORK = 1e10  # table entries, which buy from 60 to 1,000 iterations
_LARGEST = 1e4  # where a site must pay more, float32 loses the odds between its labels
_LEAST_PENALTY = 100.0  # for a forbidden entry: e^−100 is no probability


def loopy_marginals(run: Run, damping: float) -> np.ndarray | None:
    """Sum-product in the MRF's own units. None if time runs out or the messages don't settle."""
    costs = Costs(run.mrf, least_penalty=_LEAST_PENALTY, scale=1.0)
    state, work = Propagation(costs), len(costs.source) * costs.n_labels * (costs.width + 64) + 1
    steps = run.options.max_iter or int(np.clip(_WORK / work, 60, 1000))
    for _ in run.paced(steps):
        if state.step(1.0, damping, exact=True) < _TOLERANCE * (1 - damping):
            if state.beliefs.min(axis=1).max() > _LARGEST:
                break
            return softmax(np.where(np.isinf(run.mrf.unary), -np.inf, -state.beliefs), axis=1)
    if not run.options.time_limit:
        logging.getLogger("mrf_recon").info(
            "lbp gives no marginals: its messages did not settle within %d iterations", steps
        )
    return None


def forest_marginals(run: Run) -> np.ndarray | None:
    """One pass to the roots and one back, in float64. None if nothing is feasible."""
    mrf, order = run.mrf, run.costs.leaves_first
    assert order is not None
    edges, tables, index, weights = weighted_tables(mrf)
    upwards = np.argsort(order)[edges].argmin(axis=1)  # which end is the child
    child, parent = (edges[np.arange(len(edges)), end] for end in (upwards, 1 - upwards))
    links = np.stack([child, parent, index, upwards], axis=1)
    by_depth = np.argsort(np.argsort(order)[child])
    links, weights = links[by_depth], weights[by_depth]
    # A constant, however large, must not swamp the differences.
    costs, tables = (
        a - np.where(np.isinf(low := a.min(axis=axes, keepdims=True)), 0, low)
        for a, axes in ((mrf.unary.astype(np.float64), 1), (tables, (1, 2)))
    )
    _gather(costs, links, weights, tables, np.empty(mrf.n_labels))
    if np.isinf(costs).all(axis=1).any():
        return None
    marginals = softmax(-costs, axis=1)
    _spread(costs, links, weights, tables, np.empty(mrf.n_labels), marginals)
    return np.asarray(marginals)


@helper
def _given(
    costs: np.ndarray, link: np.ndarray, weight: float, tables: np.ndarray, a: int, odds: np.ndarray
) -> float:
    """Fill `odds` with p(child | parent = a). Returns the cost of the child's whole subtree."""
    low, total = np.inf, 0.0
    for b in range(len(odds)):
        pair = tables[link[2], a, b] if link[3] else tables[link[2], b, a]
        odds[b] = costs[link[0], b] + weight * pair
        low = min(low, odds[b])
    for b in range(len(odds)):
        odds[b] = math.exp(low - odds[b]) if low < np.inf else 0.0
        total += odds[b]
    if not total:
        return np.inf
    for b in range(len(odds)):
        odds[b] /= total
    return low - math.log(total)


@kernel
def _gather(
    costs: np.ndarray, links: np.ndarray, weights: np.ndarray, tables: np.ndarray, odds: np.ndarray
) -> None:
    """Add each subtree's cost to its parent's."""
    for e in range(len(links)):
        row, low = costs[links[e, 1]], np.inf
        for a in range(len(odds)):
            row[a] += _given(costs, links[e], weights[e], tables, a, odds)
            low = min(low, row[a])
        for a in range(len(odds) if low < np.inf else 0):
            row[a] -= low


@kernel
def _spread(
    costs: np.ndarray,
    links: np.ndarray,
    weights: np.ndarray,
    tables: np.ndarray,
    odds: np.ndarray,
    marginals: np.ndarray,
) -> None:
    """p(child) = Σ p(child | parent) p(parent), which loses no digits to subtraction."""
    for e in range(len(links) - 1, -1, -1):
        own = marginals[links[e, 0]]
        own[:] = 0
        for a in range(len(odds)):
            _given(costs, links[e], weights[e], tables, a, odds)
            for b in range(len(odds)):
                own[b] += marginals[links[e, 1], a] * odds[b]
