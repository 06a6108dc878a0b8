"""Breed children on a grid: paste a region, refill the holes, and anneal what changed."""

import numpy as np

from mrf_recon.inference.hybrid.proposals import propose
from mrf_recon.inference.hybrid.refill import refill
from mrf_recon.inference.hybrid.scratch import Scratch
from mrf_recon.inference.kernels.field import Graph, State, set_labels, swap, swap_correction, total
from mrf_recon.inference.kernels.jit import below, helper, kernel, signed, uniform
from mrf_recon.inference.kernels.simd import trailing_zeros
from mrf_recon.inference.kernels.sweeps import EPSILON

# In units of the costs' scale:
_CHILD_TEMPERATURE = 1.1
_LEAST_PULL = 0.3
_NEAR_MISS = 14.0
_WARM_SWEEPS, _COLD_SWEEPS = 8, 10


@helper
def _index_labels(state: State, work: Scratch) -> None:
    """List each label's sites, and price it at half its cost at the worst of them."""
    work.used[:] = 0
    for i in range(len(state.labels)):
        a = state.labels[i]
        work.holders.slot[i] = work.holders.first[a] + work.used[a]
        work.holders.holder[work.holders.slot[i]] = i
        half = state.field[i, a] / 2
        work.by_label[a] = max(work.by_label[a], half) if work.used[a] else half
        work.used[a] += 1


@helper
def _best_partner(graph: Graph, state: State, work: Scratch, i: int, allowance: float) -> int:
    """The best swap for site i that raises the energy by less than `allowance`, or −1.

    A swap's change is a sum of two halves, one for each site, so a good swap has a good half.
    One vector comparison finds the few labels for which site i's half is good; a swap whose good
    half is the other one is found when that site is visited.
    """
    labels, field, price = state.labels, state.field, work.by_label
    a, own, narrow = labels[i], field[i], price.dtype.type
    wanted = (own[a] + allowance) / 2 - _LEAST_PULL / graph.unit
    limit = narrow(min(max(wanted, work.extremes[0]), work.extremes[1]))
    for b in range(len(own)):
        work.holders.flags[b] = narrow(own[b] - price[b]) < limit
    work.holders.flags[a] = 0
    low, partner = allowance, -1
    for w in range(len(work.holders.flag_words)):
        word = work.holders.flag_words[w]
        while word:
            b = w * 8 + (trailing_zeros(word) >> 3)
            word &= word - np.uint64(1)
            if b >= len(state.spare) - 1:
                break
            for t in range(work.holders.first[b], work.holders.first[b + 1]):
                j = work.holders.holder[t]
                change = own[b] - own[a] + field[j, a] - field[j, b]
                arc = work.grid.arc[work.grid.place[j] - work.grid.place[i] + work.grid.place[-1]]
                if arc >= 0:
                    change += swap_correction(graph, arc, a, b)
                if change < low:
                    low, partner = change, signed(j)
    return partner


@kernel
def anneal_marked(
    graph: Graph, state: State, work: Scratch, hot: float, cold: float, sweeps: int
) -> None:
    """Sweep the marked sites while cooling from `hot` towards `cold`, then until none improves.

    A swap marks the sites round it, so the work stays where the labelling is changing.
    """
    for sweep in range(sweeps + _COLD_SWEEPS):
        temperature = (hot + (cold - hot) * sweep / sweeps) / graph.unit if sweep < sweeps else 0.0
        _index_labels(state, work)
        moved = False
        for i in range(len(state.labels)):
            if not work.marked[i]:
                continue
            allowance = (
                -temperature * np.log(1 - uniform(state.random)) if temperature else -EPSILON
            )
            j = _best_partner(graph, state, work, i, allowance)
            work.marked[i] = temperature > 0
            if j < 0:
                continue
            moved = True
            swap(graph, state, i, j)
            work.holders.slot[i], work.holders.slot[j] = work.holders.slot[j], work.holders.slot[i]
            for site in (i, j):
                work.holders.holder[work.holders.slot[site]], work.marked[site] = site, True
                work.by_label[state.labels[site]] = state.field[site, state.labels[site]] / 2
                for beside in work.grid.near[site]:
                    if beside >= 0:
                        work.marked[beside] = True
        if not (moved or temperature):
            return


@helper
def _copy(source: State, target: State) -> None:
    for k in range(len(source.flat)):
        target.flat[k] = source.flat[k]
    for k in range(len(source.labels)):
        target.labels[k] = source.labels[k]
    for k in range(len(source.spare)):
        target.spare[k] = source.spare[k]


@helper
def _mark_differences(work: Scratch, first: np.ndarray, second: np.ndarray) -> bool:
    differ = False
    for i in range(len(first)):
        work.marked[i] = first[i] != second[i]
        differ |= work.marked[i]
    return differ


@kernel
def breed(
    graph: Graph,
    parent: State,
    child: State,
    work: Scratch,
    donors: np.ndarray,
    children: int,
    shift_first: bool,
    temperature: float,
) -> float:
    """Make `children`, each replacing `parent` by the Metropolis rule. Returns its final energy.

    With `shift_first`, the first child is the whole parent shifted, and is kept whatever it costs.
    """
    energy = total(graph, parent)
    for k in range(children):
        forced = shift_first and k == 0
        other = donors[below(parent.random, len(donors))]
        propose(graph, parent, work, other, forced)
        if not _mark_differences(work, work.target, parent.labels):
            continue
        _copy(parent, child)
        set_labels(graph, child, work.target)
        refill(graph, child, work, parent.labels, other)
        if not _mark_differences(work, child.labels, parent.labels):
            continue
        anneal_marked(graph, child, work, 0.0, 0.0, signed(0))
        result = total(graph, child)
        # Warm sweeps cost five times the descent, so only a near miss gets them.
        if forced or 0 < (result - energy) * graph.unit < _NEAR_MISS:
            _mark_differences(work, child.labels, parent.labels)
            anneal_marked(graph, child, work, _CHILD_TEMPERATURE, 0.0, signed(_WARM_SWEEPS))
            result = total(graph, child)
        if forced or result < energy - temperature / graph.unit * np.log(
            1 - uniform(parent.random)
        ):
            _copy(child, parent)
            energy = result
    return energy
