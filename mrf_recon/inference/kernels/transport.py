"""The transportation problem with unit supplies, by successive shortest paths over the labels.

Sites are placed one at a time. If a site's label is full, it takes the cheapest chain of moves
that ends at a label with room. Prices keep the cost of every move non-negative, so Dijkstra's
method finds that chain. For each full label, a tournament tree over its sites gives the cheapest
one to move to each other label, so a site costs O(L² + L log n) at most, whatever the costs are.
"""

from typing import NamedTuple

import numpy as np

from mrf_recon.inference.kernels.jit import helper, kernel

_LEAF = 8  # sites


class Plan(NamedTuple):
    """An optimal placement of the sites so far. A label that has filled up stays full."""

    costs: np.ndarray  # (n, L)
    capacity: np.ndarray
    labels: np.ndarray  # (n,)
    used: np.ndarray  # (L,)
    prices: np.ndarray  # (L,), 0 for a label with room
    holder: np.ndarray  # (n,) the sites of the full labels
    starts: np.ndarray  # (L + 1, 2) each full label's place in `holder` and `tree`; then the next
    tree: np.ndarray  # (nodes, L) the least extra cost of another label, over the sites below


def new_plan(costs: np.ndarray, capacity: np.ndarray) -> Plan:
    """A plan with no site placed."""
    n, size = costs.shape
    return Plan(
        np.ascontiguousarray(costs, np.float64), capacity.astype(np.int64), np.full(n, -1),
        np.zeros(size, np.int64), np.zeros(size), np.empty(n, np.int64),
        np.zeros((size + 1, 2), np.int64), np.empty((2 * n // _LEAF + size + 1, size)),
    )  # fmt: skip


@helper
def _leaves(plan: Plan, a: int) -> int:
    return (plan.capacity[a] + _LEAF - 1) // _LEAF


@helper
def _refresh(plan: Plan, a: int, node: int) -> None:
    """Recompute one node of label a's tree. Node 1 is the root, and the leaves come last."""
    base, leaves = plan.starts[a, 1], _leaves(plan, a)
    out = plan.tree[base + node]
    if node < leaves:
        left, right = plan.tree[base + 2 * node], plan.tree[base + 2 * node + 1]
        for b in range(len(out)):
            out[b] = min(left[b], right[b])
        return
    out[:] = np.inf
    first = (node - leaves) * _LEAF
    for slot in range(first, min(first + _LEAF, plan.capacity[a])):
        row = plan.costs[plan.holder[plan.starts[a, 0] + slot]]
        for b in range(len(out)):
            out[b] = min(out[b], row[b] - row[a])


@helper
def _cheapest_slot(plan: Plan, a: int, b: int) -> int:
    """The place among label a's sites of the one that is cheapest to move to b."""
    base, leaves, node = plan.starts[a, 1], _leaves(plan, a), 1
    while node < leaves:
        node = 2 * node + (plan.tree[base + 2 * node + 1, b] < plan.tree[base + 2 * node, b])
    best, low = (node - leaves) * _LEAF, np.inf
    for slot in range(best, min(best + _LEAF, plan.capacity[a])):
        row = plan.costs[plan.holder[plan.starts[a, 0] + slot]]
        if row[b] - row[a] < low:
            best, low = slot, row[b] - row[a]
    return best


@helper
def _close(plan: Plan, a: int) -> None:
    """List the sites of a label that has just filled up, and build its tree."""
    free = plan.starts[-1]
    plan.starts[a, 0], plan.starts[a, 1] = free[0], free[1]
    for i in range(len(plan.labels)):
        if plan.labels[i] == a:
            plan.holder[free[0]] = i
            free[0] += 1
    free[1] += 2 * _leaves(plan, a) - 1
    for node in range(2 * _leaves(plan, a) - 1, 0, -1):
        _refresh(plan, a, node)


@kernel
def place(plan: Plan, sites: np.ndarray, distance: np.ndarray, links: np.ndarray) -> None:
    """Add these sites. `distance` (L,) and the integer `links` (2, L) are scratch space."""
    size, before, done = len(distance), links[0], links[1]
    for i in sites:
        for b in range(size):
            distance[b] = plan.costs[i, b] + plan.prices[b]
            before[b], done[b] = -1, plan.capacity[b] == 0
        while True:
            end = -1
            for b in range(size):
                if not done[b] and (
                    end < 0
                    or distance[b] < distance[end]
                    or (distance[b] == distance[end] and plan.used[b] < plan.capacity[b])
                ):
                    end = b
            if plan.used[end] < plan.capacity[end]:
                break
            done[end] = 1
            moves, so_far = plan.tree[plan.starts[end, 1] + 1], distance[end] - plan.prices[end]
            for b in range(size):
                through = so_far + moves[b] + plan.prices[b]
                if through < distance[b] and not done[b]:
                    distance[b], before[b] = through, end
        for b in range(size):
            if done[b] and plan.capacity[b]:
                plan.prices[b] += max(distance[end] - distance[b], 0)
        # Walk back along the chain. Each site that moves on leaves its slot to the one before.
        b, slot = end, -1
        while b >= 0:
            a = before[b]
            left = _cheapest_slot(plan, a, b) if a >= 0 else -1
            site = plan.holder[plan.starts[a, 0] + left] if a >= 0 else i
            plan.labels[site] = b
            if slot >= 0:
                plan.holder[plan.starts[b, 0] + slot] = site
                node = _leaves(plan, b) + slot // _LEAF
                while node:
                    _refresh(plan, b, node)
                    node //= 2
            b, slot = a, left
        plan.used[end] += 1
        if plan.used[end] == plan.capacity[end]:
            _close(plan, end)


@kernel
def place_greedily(plan: Plan, sites: np.ndarray) -> None:
    """Give each of these sites its cheapest label with room. The plan can't be added to after."""
    for i in sites:
        best, low = -1, np.inf
        for b in range(len(plan.used)):
            if plan.used[b] < plan.capacity[b] and (best < 0 or plan.costs[i, b] < low):
                best, low = b, plan.costs[i, b]
        plan.labels[i] = best
        plan.used[best] += 1
