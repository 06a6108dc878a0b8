"""Fill a child's holes with the labels left over, cheapest first."""

import numpy as np

from mrf_recon.inference.hybrid.scratch import Scratch
from mrf_recon.inference.kernels.field import Graph, State, relabel
from mrf_recon.inference.kernels.jit import helper, kernel, signed, uniform

_LARGEST_BONUS = 1.4  # in units of the costs' scale


@helper
def _cheapest(state: State, work: Scratch, site: int) -> float:
    """The least cost among spare labels. `by_label` masks the rest, so the loop vectorises."""
    row, low = state.field[site], work.extremes[1]
    for label in range(len(row)):
        low = min(low, max(row[label], work.by_label[label]))
    return low


@helper
def _hint(
    state: State,
    work: Scratch,
    parents: tuple[np.ndarray, np.ndarray],
    site: int,
    bonus: int,
    count: int,
) -> int:
    """Favour, in the holes beside `site`, the labels that stand beside its label in the parents."""
    hole, width = len(state.spare) - 1, state.field.shape[1]
    for p in range(2):
        there = work.holes.where[p, state.labels[site]]
        for side in range(4 if there >= 0 else 0):
            to, beside = work.grid.near[site, side], work.grid.near[there, side]
            if to >= 0 and beside >= 0 and state.labels[to] == hole:
                work.holes.hints[count] = to * width + parents[p][beside]
                state.flat[work.holes.hints[count]] -= bonus
                count += 1
    return count


@kernel
def refill(
    graph: Graph, state: State, work: Scratch, mother: np.ndarray, father: np.ndarray
) -> None:
    """Hints from the parents let a displaced fragment grow back whole in a new place."""
    hole, holes, hints, parents = len(state.spare) - 1, 0, 0, (mother, father)
    bonus = int(_LARGEST_BONUS * uniform(state.random) / graph.unit)
    for p in range(2):
        for i in range(len(mother)):
            work.holes.where[p, parents[p][i]] = i if graph.capacity[parents[p][i]] <= 2 else -1
    for i in range(len(mother)):
        if state.labels[i] == hole:
            work.sites[holes] = i
            holes += 1
        else:
            hints = _hint(state, work, parents, i, bonus, hints)
    work.by_label[:] = work.extremes[1]
    for label in range(hole):
        work.by_label[label] = work.extremes[int(state.spare[label] == 0)]
    for site in work.sites[:holes]:
        work.holes.cheapest[site] = _cheapest(state, work, site)
    while holes:
        best, low = 0, np.inf
        for k in range(holes):
            if work.holes.cheapest[work.sites[k]] < low:
                best, low = k, work.holes.cheapest[work.sites[k]]
        i = signed(work.sites[best])
        work.holes.cheapest[i] = _cheapest(state, work, i)
        if work.holes.cheapest[i] > low:  # its label has been taken since
            continue
        label = 0
        while state.field[i, label] != work.holes.cheapest[i] or state.spare[label] == 0:
            label += 1
        relabel(graph, state, i, label)
        holes -= 1
        work.sites[best] = work.sites[holes]
        work.by_label[label] = work.extremes[int(state.spare[label] == 0)]
        hints = _hint(state, work, parents, i, bonus, hints)
        for j in work.grid.near[i]:
            if j >= 0 and state.labels[j] == hole:
                work.holes.cheapest[j] = _cheapest(state, work, j)
    for entry in work.holes.hints[:hints]:
        state.flat[entry] += bonus
