"""A tribe's generations. A child has a region pasted, its holes refilled and its seams eased."""

from typing import NamedTuple

import numpy as np

from mrf_recon.inference.hybrid.regions.board import Board, Layout, copy, lay
from mrf_recon.inference.hybrid.regions.proposals import (
    GIVEN,
    MIX,
    SHIFT,
    TUNED_SITES,
    propose,
)
from mrf_recon.inference.hybrid.regions.refill import refill
from mrf_recon.inference.hybrid.regions.scratch import Scratch
from mrf_recon.inference.hybrid.regions.swaps import anneal_marked
from mrf_recon.inference.kernels.jit import below, helper, kernel, signed, uniform
from mrf_recon.inference.kernels.simd import item

# In units of the costs' scale:
_HOPE, _HOPE_A_CHANGE = 16.0, 6.0
_NEAR_MISS = 11.0
_CHILD_HEAT = 1.1

_WARM_SWEEPS = 5
_CHILDREN = 40  # a generation, for each member
_RENEWED = 0.25  # the share of members that a generation replaces
_ALIKE = 0.5  # members that agree on more sites than this are near-duplicates


class Tribe(NamedTuple):
    """Members that breed with each other, on one thread."""

    labels: np.ndarray  # (members + 1, places); the last row is the child
    paid: np.ndarray
    energy: np.ndarray  # (members,)
    birth: np.ndarray  # (members,) how each one's next child is made
    rank: np.ndarray  # (members,) best first
    turn: np.ndarray  # (1,) children so far in this generation


@helper
def _member(tribe: Tribe, k: int) -> Layout:
    return Layout(tribe.labels[k], tribe.paid[k])


@helper
def _become(source: Layout, target: Layout) -> None:
    copy(source.labels, target.labels)
    copy(source.paid, target.paid)


@helper
def _differences(first: np.ndarray, second: np.ndarray) -> int:
    count = 0
    for k in range(np.uint64(len(first))):
        count += first[k] != second[k]
    return count


@helper
def _anneal_changes(
    board: Board, child: Layout, parent: Layout, work: Scratch, sweeps: int
) -> float:
    for place in range(np.uint64(len(work.marked))):
        work.marked[place] = child.labels[place] != parent.labels[place]
    return anneal_marked(board, child, work, _CHILD_HEAT, 0.0, sweeps)


@helper
def _child(board: Board, tribe: Tribe, work: Scratch, k: int, temperature: float) -> None:
    """One child, which replaces member k by the Metropolis rule, or always if it is not a mix."""
    parent, child = _member(tribe, k), _member(tribe, len(tribe.energy))
    how, other = tribe.birth[k], tribe.labels[below(work.random, len(tribe.energy))]
    work.spent[0] += 10 + len(board.plan.places) // 100
    if how == GIVEN:
        work.marked[:] = True
        tribe.energy[k], tribe.birth[k] = (
            anneal_marked(board, parent, work, 0.0, 0.0, signed(0)),
            MIX,
        )
        return
    propose(board, parent, work, other, how)
    refill(board, work, parent, other)
    changed = _differences(work.target, parent.labels)
    work.spent[0] += changed // 3
    _become(parent, child)
    energy, bar = lay(board, child, work.target), tribe.energy[k] if how == MIX else np.inf
    # Half the children are too far behind for swaps to save them.
    if changed and (energy - bar) * board.unit < _HOPE + _HOPE_A_CHANGE * changed**0.5:
        energy = _anneal_changes(board, child, parent, work, signed(0))
        # Warm sweeps cost several times the descent, so only a near miss gets them.
        if how != MIX or 0 < (energy - bar) * board.unit < _NEAR_MISS:
            energy = _anneal_changes(board, child, parent, work, signed(_WARM_SWEEPS))
    if energy < bar - temperature / board.unit * np.log(1 - uniform(work.random)):
        _become(child, parent)
        tribe.energy[k], tribe.birth[k] = energy, MIX
        for place in board.plan.places:
            label = np.uint64(item(child.labels, place))
            work.record[label] = min(work.record[label], item(child.paid, place))


@helper
def _sort(rank: np.ndarray, keys: np.ndarray) -> None:
    for k in range(1, len(rank)):
        while k and keys[rank[k]] < keys[rank[k - 1]]:
            rank[k], rank[k - 1], k = rank[k - 1], rank[k], k - 1


@helper
def _select(board: Board, tribe: Tribe, work: Scratch) -> None:
    """Restart the weakest members from shifted copies of good ones, near-duplicates first.

    A shifted picture needs a generation of repairs before it can compete, which is why it gets a
    member of its own.
    """
    rank, size = tribe.rank, len(tribe.rank)
    _sort(rank, tribe.energy)
    renewed = min(int(_RENEWED * size + uniform(work.random)), size - 1)
    for duplicates in (True, False):
        for k in range(size - 1, 0, -1):
            alike = False
            for better in range(k if duplicates else 0):
                apart = _differences(tribe.labels[rank[k]], tribe.labels[rank[better]])
                alike |= apart < (1 - _ALIKE) * len(board.plan.places)
            if renewed and tribe.birth[rank[k]] == MIX and (alike or not duplicates):
                model = rank[int(uniform(work.random) ** 1.5 * size)]
                _become(_member(tribe, model), _member(tribe, rank[k]))
                tribe.energy[rank[k]], tribe.birth[rank[k]] = tribe.energy[model], SHIFT
                renewed -= 1


@kernel
def evolve(board: Board, tribe: Tribe, work: Scratch, quota: float, temperature: float) -> None:
    """Breed until `work.spent` reaches the quota."""
    size = len(tribe.energy)
    while work.spent[0] < quota:
        if tribe.turn[0] >= size * _CHILDREN * max(len(board.plan.places) / TUNED_SITES, 1):
            _select(board, tribe, work)
            tribe.turn[0] = 0
        _child(board, tribe, work, tribe.turn[0] % size, temperature)
        tribe.turn[0] += 1
