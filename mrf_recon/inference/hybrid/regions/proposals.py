"""Draw a large move on a lattice: a region of a donor, pasted into the parent at some shift.

The odds of each kind of move were tuned on reconstruction problems, by energy at equal time.
"""

import numpy as np

from mrf_recon.inference.hybrid.regions.board import Board, Layout, bond, copy
from mrf_recon.inference.hybrid.regions.scratch import Scratch
from mrf_recon.inference.kernels.jit import below, helper, kernel, uniform
from mrf_recon.inference.kernels.simd import item

MIX, SHIFT, GROW, GIVEN = range(4)  # what a child is made by
# Cumulative odds of a mix. The rest of the time the donor's region is pasted where it is.
_ERASE = 0.30  # clear a small region, to be refilled
_OWN = 0.42  # move a region of the parent itself to where it docks best
_DOCKED = 0.56  # put the donor's region where it docks best
_ALIGNED = 0.88  # shift the donor's region so that one of its labels stays where the parent has it
_ALONE = 0.15  # the odds of then dropping everything else, to be regrown round the region
_DOCKINGS, _MATCHES_SEEN = 8, 70
_LARGEST_FRAGMENT = 600
TUNED_SITES = 169  # on more, moves of the whole lattice are made rarer


@helper
def _find(board: Board, labels: np.ndarray, label: int, random: np.ndarray) -> int:
    """A place that holds `label`, searching from a random one."""
    place = board.plan.places[below(random, len(board.plan.places))]
    while item(labels, place) != label:
        place = place + 1 if place + 1 < len(labels) else 0
    return place


@helper
def _list_shape(board: Board, work: Scratch, centre: int) -> int:
    """A disc or a rectangle round `centre`. Returns its size."""
    plan, random, count = board.plan, work.random, 0
    disc, radius = uniform(random) < 0.5, 1 + 5 * uniform(random)
    reach = 1 + below(random, 11)
    up = down = left = right = int(radius)
    if not disc:
        up, down = below(random, reach), below(random, reach)
        left, right = below(random, reach), below(random, reach)
    row, col = plan.row[centre], plan.col[centre]
    for dr in range(-min(up, row), min(down + 1, plan.rows - row)):
        for dc in range(-min(left, col), min(right + 1, plan.cols - col)):
            if not disc or dr * dr + dc * dc <= radius * radius:
                work.listed[count] = centre + dr * plan.stride + dc
                work.marked[work.listed[count]] = True
                count += 1
    return count


@helper
def _list_fragment(board: Board, work: Scratch, donor: np.ndarray, centre: int) -> int:
    """Flood from `centre` across the donor's bonds that are stronger than a random one of them."""
    plan, random = board.plan, work.random
    sample = plan.places[below(random, plan.rows) * plan.cols + below(random, plan.cols - 1)]
    weakest = bond(board, donor[sample], 1, donor[sample + 1])
    work.listed[0], work.marked[centre] = centre, True
    done, count = 0, 1
    while done < count < _LARGEST_FRAGMENT:
        place = item(work.listed, done)
        done += 1
        for side in range(4):
            step = item(plan.near, side)
            if item(plan.row, place + step) < 0 or item(work.marked, place + step):
                continue
            if bond(board, item(donor, place), step, item(donor, place + step)) <= weakest:
                work.listed[count], work.marked[place + step] = place + step, True
                count += 1
    return count


@helper
def _offset(board: Board, source: int, to: int) -> tuple[int, int]:
    row, col = board.plan.row, board.plan.col
    return item(row, to) - item(row, source), item(col, to) - item(col, source)


@helper
def _moved(board: Board, place: int, shift: tuple[int, int]) -> int:
    """Where a shift takes a place, or −1 if that is off the lattice."""
    plan = board.plan
    row, col = item(plan.row, place) + shift[0], item(plan.col, place) + shift[1]
    inside = (row >= 0) & (row < plan.rows) & (col >= 0) & (col < plan.cols)
    return place + shift[0] * plan.stride + shift[1] if inside else -1


@helper
def _docking_shift(board: Board, work: Scratch, donor: np.ndarray, count: int) -> tuple[int, int]:
    """Of a few shifts that put a label of the region's rim beside a good match, the best."""
    plan, target, rim = board.plan, work.target, count
    for k in range(count):
        for side in range(4):
            place = item(work.listed, k)
            if not item(work.marked, place + item(plan.near, side)) and rim < len(work.listed):
                work.listed[rim] = 4 * place + side
                rim += 1
    low, best = np.inf, (0, 0)
    for _ in range(_DOCKINGS):
        entry = item(work.listed, count + below(work.random, rim - count))
        source, side = entry >> 2, entry & 3
        step, label, match, cost = item(plan.near, side), item(donor, source), source, np.inf
        start = below(work.random, len(plan.places))
        for k in range(_MATCHES_SEEN):
            place = item(plan.places, (start + 7 * k) % len(plan.places))
            own = bond(board, label, step, item(target, place))
            match, cost = (place, own) if own < cost else (match, cost)
        if item(plan.row, match - step) < 0:
            continue
        shift, score = _offset(board, source, match - step), 0.0
        if shift[0] == 0 and shift[1] == 0:
            continue
        for k in range(count, rim):
            source, side = item(work.listed, k) >> 2, item(work.listed, k) & 3
            to = _moved(board, source, shift)
            if to >= 0:
                step = item(plan.near, side)
                score += bond(board, item(donor, source), step, item(target, to + step))
        if score < low:
            low, best = score, shift
    return best


@helper
def _paste(
    board: Board, work: Scratch, donor: np.ndarray, count: int, shift: tuple[int, int]
) -> None:
    """Copy the listed region into the target, where it is allowed."""
    for k in range(count):
        to, label = _moved(board, item(work.listed, k), shift), item(donor, item(work.listed, k))
        if to >= 0 and item(board.unary, to * board.unary.shape[1] + label) < board.extremes[2]:
            work.target[to], work.pasted[to] = label, True


@helper
def _drop_surplus(board: Board, parent: Layout, work: Scratch) -> None:
    """Count the target's labels. A surplus one leaves its worst place outside the pasted region."""
    target, used, hole, count = work.target, work.used, len(work.used) - 1, 0
    used[:] = 0
    for place in board.plan.places:
        used[np.uint64(item(target, place))] += 1
    for place in board.plan.places:
        label = item(target, place)
        surplus = (item(used, label) > item(board.capacity, label)) & (label != hole)
        work.listed[np.uint64(count)] = place
        count += surplus & ~item(work.pasted, place)
    for k in range(count):
        first = item(work.listed, k)
        label = item(target, first)
        while target[first] != hole and used[label] > board.capacity[label]:
            worst = first
            for other in work.listed[k + 1 : min(count, k + 200) * (board.capacity[label] > 1)]:
                if item(target, other) == label and parent.paid[other] > parent.paid[worst]:
                    worst = other
            target[worst] = hole
            used[label] -= 1


@helper
def _unhappy_place(board: Board, parent: Layout, work: Scratch, tries: int) -> int:
    """Of a few places, the one whose label pays most above its record."""
    worst, excess = 0, -np.inf
    for _ in range(tries):
        place = item(board.plan.places, below(work.random, len(board.plan.places)))
        own = item(parent.paid, place) - item(work.record, item(parent.labels, place))
        worst, excess = (place, own) if own > excess else (worst, excess)
    return worst


@helper
def _sow(board: Board, work: Scratch, label: int) -> None:
    """Put one label on an empty lattice, at the best of a few places that allow it."""
    places = board.plan.places
    best = places[0]
    for tries in range(2000):
        place = places[below(work.random, len(places))]
        best = place if not tries or board.unary[place, label] < board.unary[best, label] else best
        if tries > 10 and board.unary[best, label] < board.extremes[2]:
            break
    work.target[best], work.used[label] = label, 1


@helper
def _small_step(random: np.ndarray) -> int:
    size = int(2.9 * uniform(random) ** 2)
    return size if uniform(random) < 0.5 else -size


@kernel
def propose(board: Board, parent: Layout, work: Scratch, other: np.ndarray, how: int) -> None:
    """Write a child with holes, and at least one label, into `work.target`."""
    plan, random, hole = board.plan, work.random, len(work.used) - 1
    kind = uniform(random)
    rare = min(TUNED_SITES / len(plan.places), 1) ** 2
    mix = how == MIX
    erase, own = mix and kind < _ERASE, not mix or kind < _OWN
    centre = _unhappy_place(board, parent, work, 1 + 2 * erase)
    donor, shift, count = parent.labels if own else other, (0, 0), 0
    work.marked[:], work.pasted[:] = False, False
    copy(parent.labels, work.target)
    if how == SHIFT:
        copy(plan.places, work.listed)
        count = len(plan.places)
        while shift[0] == 0 and shift[1] == 0:
            shift = _small_step(random), _small_step(random)
    elif mix and (erase or uniform(random) < 0.25):
        count = _list_shape(board, work, centre)
    elif mix:
        count = _list_fragment(board, work, donor, centre)
    for k in range(count if own else 0):
        work.target[item(work.listed, k)] = hole
    if mix and not erase and kind < _DOCKED:
        shift = _docking_shift(board, work, donor, count)
    elif mix and not erase and kind < _ALIGNED:
        shift = _offset(board, centre, _find(board, parent.labels, item(donor, centre), random))
    alone = not erase and uniform(random) < _ALONE * rare
    if how == GROW or alone:
        work.target[:] = hole
    _paste(board, work, donor, 0 if erase else count, shift)
    _drop_surplus(board, parent, work)
    if work.used[hole] == len(plan.places):
        _sow(board, work, item(parent.labels, centre))
