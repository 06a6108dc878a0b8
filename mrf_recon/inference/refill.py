"""Fill a child's holes with the labels left over, cheapest first."""

import numpy as np

from mrf_recon.inference.field import Graph, State, relabel
from mrf_recon.inference.jit import helper, kernel, signed, uniform
from mrf_recon.inference.workshop import Workshop

_LARGEST_BONUS = 1.4  # in units of the costs' scale


@helper
def _cheapest(state: State, shop: Workshop, site: int) -> float:
    """The least cost among spare labels. `by_label` masks the rest, so the loop vectorises."""
    row, low = state.field[site], shop.extremes[1]
    for label in range(len(row)):
        low = min(low, max(row[label], shop.by_label[label]))
    return low


@helper
def _hint(
    state: State,
    shop: Workshop,
    parents: tuple[np.ndarray, np.ndarray],
    site: int,
    bonus: int,
    count: int,
) -> int:
    """Favour, in the holes beside `site`, the labels that stand beside its label in the parents."""
    hole, width = len(state.spare) - 1, state.field.shape[1]
    for p in range(2):
        there = shop.where[p, state.labels[site]]
        for side in range(4 if there >= 0 else 0):
            to, beside = shop.near[site, side], shop.near[there, side]
            if to >= 0 and beside >= 0 and state.labels[to] == hole:
                shop.hints[count] = to * width + parents[p][beside]
                state.flat[shop.hints[count]] -= bonus
                count += 1
    return count


@kernel
def refill(
    graph: Graph, state: State, shop: Workshop, mother: np.ndarray, father: np.ndarray
) -> None:
    """Hints from the parents let a displaced fragment grow back whole in a new place."""
    hole, holes, hints, parents = len(state.spare) - 1, 0, 0, (mother, father)
    bonus = int(_LARGEST_BONUS * uniform(state.random) / graph.unit)
    for p in range(2):
        for i in range(len(mother)):
            shop.where[p, parents[p][i]] = i if graph.capacity[parents[p][i]] <= 2 else -1
    for i in range(len(mother)):
        if state.labels[i] == hole:
            shop.sites[holes] = i
            holes += 1
        else:
            hints = _hint(state, shop, parents, i, bonus, hints)
    shop.by_label[:] = shop.extremes[1]
    for label in range(hole):
        shop.by_label[label] = shop.extremes[int(state.spare[label] == 0)]
    for site in shop.sites[:holes]:
        shop.cheapest[site] = _cheapest(state, shop, site)
    while holes:
        best, low = 0, np.inf
        for k in range(holes):
            if shop.cheapest[shop.sites[k]] < low:
                best, low = k, shop.cheapest[shop.sites[k]]
        i = signed(shop.sites[best])
        shop.cheapest[i] = _cheapest(state, shop, i)
        if shop.cheapest[i] > low:  # its label has been taken since
            continue
        label = 0
        while state.field[i, label] != shop.cheapest[i] or state.spare[label] == 0:
            label += 1
        relabel(graph, state, i, label)
        holes -= 1
        shop.sites[best] = shop.sites[holes]
        shop.by_label[label] = shop.extremes[int(state.spare[label] == 0)]
        hints = _hint(state, shop, parents, i, bonus, hints)
        for j in shop.near[i]:
            if j >= 0 and state.labels[j] == hole:
                shop.cheapest[j] = _cheapest(state, shop, j)
    for entry in shop.hints[:hints]:
        state.flat[entry] += bonus
