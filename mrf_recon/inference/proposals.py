"""Draw a large move on a grid: a region of a donor, pasted into the parent at some shift.

The odds of each kind of move were tuned on reconstruction problems, by energy at equal time.
"""

import numpy as np

from mrf_recon.inference.field import Graph, State
from mrf_recon.inference.jit import below, helper, kernel, signed, uniform
from mrf_recon.inference.workshop import Workshop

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
def _mark_shape(shop: Workshop, centre: int, random: np.ndarray) -> None:
    """A disc or a rectangle round `centre`."""
    disc, radius, reach = uniform(random) < 0.5, 1 + 5 * uniform(random), 1 + below(random, 11)
    up, down = below(random, reach), below(random, reach)
    left, right = below(random, reach), below(random, reach)
    for i in range(len(shop.marked)):
        dr, dc = shop.row[i] - shop.row[centre], shop.col[i] - shop.col[centre]
        inside = (-up <= dr) & (dr <= down) & (-left <= dc) & (dc <= right)
        shop.marked[i] = dr * dr + dc * dc <= radius * radius if disc else inside


@helper
def _bond(graph: Graph, shop: Workshop, labels: np.ndarray, i: int, j: int) -> float:
    arc = shop.arc[shop.place[j] - shop.place[i] + shop.place[-1]]
    return graph.rows[labels[i], graph.arcs[arc, 1] + labels[j]]


@helper
def _mark_fragment(
    graph: Graph, shop: Workshop, donor: np.ndarray, centre: int, random: np.ndarray
) -> None:
    """Flood from `centre` across the donor's bonds that are stronger than a random one of them."""
    sample = below(random, shop.rows) * shop.cols + below(random, shop.cols - 1)
    weakest = _bond(graph, shop, donor, sample, sample + 1)
    shop.marked[:] = False
    shop.sites[0], shop.marked[centre] = centre, True
    done, found = 0, 1
    while done < found:
        i = signed(shop.sites[done])
        done += 1
        for side in range(4):
            j = shop.near[i, side]
            if j >= 0 and not shop.marked[j] and _bond(graph, shop, donor, i, j) <= weakest:
                shop.sites[found], shop.marked[j] = j, True
                found += 1


@helper
def _fitting_shift(parent: State, shop: Workshop, donor: np.ndarray, own: bool) -> tuple[int, int]:
    """Of a few shifts of the marked region, the one that the parent's field scores best."""
    n, count, random = len(donor), 0, parent.random
    for i in range(n):
        shop.sites[count] = i
        count += shop.marked[i]
    low, best = np.inf, (0, 0)
    for attempt in range(16):
        source = signed(shop.sites[below(random, count)])
        to, cost = 0, np.inf
        if own or attempt % 2:  # take one of its labels to a site that wants it
            for _ in range(40):
                i = below(random, n)
                if parent.field[i, donor[source]] < cost and not (own and i == source):
                    to, cost = i, parent.field[i, donor[source]]
        else:
            to = _find(parent.labels, donor[source], random)
        dr, dc = shop.row[to] - shop.row[source], shop.col[to] - shop.col[source]
        score = 0.0
        for i in shop.sites[:count]:
            r, c = shop.row[i] + dr, shop.col[i] + dc
            if 0 <= r < shop.rows and 0 <= c < shop.cols:
                score += parent.field[r * shop.cols + c, donor[i]]
        if score < low:
            low, best = score, (dr, dc)
    return best


@helper
def _paste(
    graph: Graph, parent: State, shop: Workshop, donor: np.ndarray, dr: int, dc: int
) -> None:
    """Copy the marked region into the target. A surplus label leaves its worst other site."""
    target, used, hole = shop.target, shop.used, len(graph.capacity) - 1
    shop.pasted[:] = False
    for r in range(max(0, -dr), min(shop.rows, shop.rows - dr)):
        for c in range(max(0, -dc), min(shop.cols, shop.cols - dc)):
            if shop.marked[r * shop.cols + c]:
                to = (r + dr) * shop.cols + c + dc
                target[to], shop.pasted[to] = donor[r * shop.cols + c], True
    used[:] = 0
    for label in target:
        used[label] += 1
    for i in range(len(target)):
        label = target[i]
        while (
            label != hole
            and not shop.pasted[i]
            and used[label] > graph.capacity[label]
            and target[i] == label
        ):
            worst = i
            for j in range(i + 1, len(target) if graph.capacity[label] > 1 else 0):
                if (
                    target[j] == label
                    and not shop.pasted[j]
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
def propose(
    graph: Graph, parent: State, shop: Workshop, other: np.ndarray, shift_all: bool
) -> None:
    """Write a child with holes into `shop.target`: if `shift_all`, the whole parent, shifted."""
    random, hole = parent.random, len(graph.capacity) - 1
    kind, centre = uniform(random), below(random, len(other))
    own = shift_all or kind < _OWN
    donor = parent.labels if own else other
    dr = dc = 0
    if shift_all:
        shop.marked[:] = True
        while dr == 0 and dc == 0:
            dr, dc = _small_step(random), _small_step(random)
    elif kind < _ERASE or uniform(random) < 1 / 3:
        _mark_shape(shop, centre, random)
    else:
        _mark_fragment(graph, shop, donor, centre, random)
    erase = kind < _ERASE and not shift_all
    alone = not erase and uniform(random) < _ALONE
    for i in range(len(donor)):
        shop.target[i] = hole if alone or (own and shop.marked[i]) else parent.labels[i]
    if erase:
        return
    if not shift_all and kind < _FITTED:
        dr, dc = _fitting_shift(parent, shop, donor, own)
    elif not shift_all and kind < _ALIGNED:
        to = _find(parent.labels, donor[centre], random)
        dr, dc = shop.row[to] - shop.row[centre], shop.col[to] - shop.col[centre]
    _paste(graph, parent, shop, donor, dr, dc)
