"""Draw a large move on a grid: a region of a donor, pasted into the parent at some shift.

The odds of each kind of move were tuned on reconstruction problems, by energy at equal time.
"""

import numpy as np

from mrf_recon.inference.hybrid.scratch import Scratch
from mrf_recon.inference.kernels.field import Graph, State
from mrf_recon.inference.kernels.jit import below, helper, kernel, signed, uniform

# Cumulative odds. The rest of the time the donor's region is pasted where it is.
_ERASE = 0.40  # clear a small region, to be refilled
_OWN = 0.52  # move a region of the parent itself to where it fits best
_FITTED = 0.66  # put the donor's region where it fits best
_ALIGNED = 0.87  # shift the donor's region so that one of its labels stays where the parent has it
_ALONE = 0.15  # the odds of then dropping everything else, to be regrown round the region


@helper
def _find(labels: np.ndarray, label: int, random: np.ndarray) -> int:
    """A site that holds `label`, searching from a random one."""
    site = below(random, len(labels))
    while labels[site] != label:
        site = site + 1 if site + 1 < len(labels) else 0
    return site


@helper
def _mark_shape(work: Scratch, centre: int, random: np.ndarray) -> None:
    """A disc or a rectangle round `centre`."""
    disc, radius, reach = uniform(random) < 0.5, 1 + 5 * uniform(random), 1 + below(random, 11)
    up, down = below(random, reach), below(random, reach)
    left, right = below(random, reach), below(random, reach)
    for i in range(len(work.marked)):
        dr, dc = work.grid.row[i] - work.grid.row[centre], work.grid.col[i] - work.grid.col[centre]
        inside = (-up <= dr) & (dr <= down) & (-left <= dc) & (dc <= right)
        work.marked[i] = dr * dr + dc * dc <= radius * radius if disc else inside


@helper
def _bond(graph: Graph, work: Scratch, labels: np.ndarray, i: int, j: int) -> float:
    arc = work.grid.arc[work.grid.place[j] - work.grid.place[i] + work.grid.place[-1]]
    return graph.rows[labels[i], graph.arcs[arc, 1] + labels[j]]


@helper
def _mark_fragment(
    graph: Graph, work: Scratch, donor: np.ndarray, centre: int, random: np.ndarray
) -> None:
    """Flood from `centre` across the donor's bonds that are stronger than a random one of them."""
    sample = below(random, work.grid.rows) * work.grid.cols + below(random, work.grid.cols - 1)
    weakest = _bond(graph, work, donor, sample, sample + 1)
    work.marked[:] = False
    work.sites[0], work.marked[centre] = centre, True
    done, found = 0, 1
    while done < found:
        i = signed(work.sites[done])
        done += 1
        for side in range(4):
            j = work.grid.near[i, side]
            if j >= 0 and not work.marked[j] and _bond(graph, work, donor, i, j) <= weakest:
                work.sites[found], work.marked[j] = j, True
                found += 1


@helper
def _fitting_shift(parent: State, work: Scratch, donor: np.ndarray, own: bool) -> tuple[int, int]:
    """Of a few shifts of the marked region, the one that the parent's field scores best."""
    n, count, random = len(donor), 0, parent.random
    for i in range(n):
        work.sites[count] = i
        count += work.marked[i]
    low, best = np.inf, (0, 0)
    for attempt in range(16):
        source = signed(work.sites[below(random, count)])
        to, cost = 0, np.inf
        if own or attempt % 2:  # take one of its labels to a site that wants it
            for _ in range(40):
                i = below(random, n)
                if parent.field[i, donor[source]] < cost and not (own and i == source):
                    to, cost = i, parent.field[i, donor[source]]
        else:
            to = _find(parent.labels, donor[source], random)
        dr, dc = (
            work.grid.row[to] - work.grid.row[source],
            work.grid.col[to] - work.grid.col[source],
        )
        score = 0.0
        for i in work.sites[:count]:
            r, c = work.grid.row[i] + dr, work.grid.col[i] + dc
            if 0 <= r < work.grid.rows and 0 <= c < work.grid.cols:
                score += parent.field[r * work.grid.cols + c, donor[i]]
        if score < low:
            low, best = score, (dr, dc)
    return best


@helper
def _paste(graph: Graph, parent: State, work: Scratch, donor: np.ndarray, dr: int, dc: int) -> None:
    """Copy the marked region into the target. A surplus label leaves its worst other site."""
    target, used, hole = work.target, work.used, len(graph.capacity) - 1
    work.pasted[:] = False
    for r in range(max(0, -dr), min(work.grid.rows, work.grid.rows - dr)):
        for c in range(max(0, -dc), min(work.grid.cols, work.grid.cols - dc)):
            if work.marked[r * work.grid.cols + c]:
                to = (r + dr) * work.grid.cols + c + dc
                target[to], work.pasted[to] = donor[r * work.grid.cols + c], True
    used[:] = 0
    for label in target:
        used[label] += 1
    for i in range(len(target)):
        label = target[i]
        while (
            label != hole
            and not work.pasted[i]
            and used[label] > graph.capacity[label]
            and target[i] == label
        ):
            worst = i
            for j in range(i + 1, len(target) if graph.capacity[label] > 1 else 0):
                if (
                    target[j] == label
                    and not work.pasted[j]
                    and parent.field[j, label] > parent.field[worst, label]
                ):
                    worst = j
            target[worst] = hole
            used[label] -= 1


@helper
def _small_step(random: np.ndarray) -> int:
    size = int(3.3 * uniform(random) ** 2)
    return size if uniform(random) < 0.5 else -size


@kernel
def propose(graph: Graph, parent: State, work: Scratch, other: np.ndarray, shift_all: bool) -> None:
    """Write a child with holes into `work.target`: if `shift_all`, the whole parent, shifted."""
    random, hole = parent.random, len(graph.capacity) - 1
    kind, centre = uniform(random), below(random, len(other))
    own = shift_all or kind < _OWN
    donor = parent.labels if own else other
    dr = dc = 0
    if shift_all:
        work.marked[:] = True
        while dr == 0 and dc == 0:
            dr, dc = _small_step(random), _small_step(random)
    elif kind < _ERASE or uniform(random) < 1 / 3:
        _mark_shape(work, centre, random)
    else:
        _mark_fragment(graph, work, donor, centre, random)
    erase = kind < _ERASE and not shift_all
    alone = not erase and uniform(random) < _ALONE
    for i in range(len(donor)):
        work.target[i] = hole if alone or (own and work.marked[i]) else parent.labels[i]
    if erase:
        return
    if not shift_all and kind < _FITTED:
        dr, dc = _fitting_shift(parent, work, donor, own)
    elif not shift_all and kind < _ALIGNED:
        to = _find(parent.labels, donor[centre], random)
        dr, dc = (
            work.grid.row[to] - work.grid.row[centre],
            work.grid.col[to] - work.grid.col[centre],
        )
    _paste(graph, parent, work, donor, dr, dc)
