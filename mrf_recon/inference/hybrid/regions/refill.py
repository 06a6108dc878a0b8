"""Fill a child's holes, cheapest first, with spare labels and a few taken from elsewhere."""

import numpy as np

from mrf_recon.inference.hybrid.regions.board import Board, Layout, sum_row
from mrf_recon.inference.hybrid.regions.scratch import Scratch
from mrf_recon.inference.kernels import simd
from mrf_recon.inference.kernels.jit import below, helper, kernel, uniform
from mrf_recon.inference.kernels.simd import WIDE_LANES, item

_LARGEST_BONUS, _TOLL = 1.4, 0.5  # in units of the costs' scale
_MOST_TAKEN = 30


@helper
def _spare_costs(work: Scratch, place: int, at: int) -> simd.VectorType:
    """`by_label` holds the greatest value for a label that can't be had, and then each price."""
    costs = simd.load(work.holes.rows, place * work.holes.rows.shape[1] + at)
    costs = simd.add(costs, simd.load(work.by_label, work.by_label.shape[1] + at))
    return simd.maximum(costs, simd.load(work.by_label, at))


@helper
def _cheapest(board: Board, work: Scratch, place: int) -> float:
    low = simd.spread(board.extremes, 1)
    for at in range(item(board.span, 2 * place), item(board.span, 2 * place + 1), WIDE_LANES):
        low = simd.minimum(low, _spare_costs(work, place, at))
    return simd.least(low)


@helper
def _label_costing(board: Board, work: Scratch, place: int, cost: float) -> int:
    """The spare label with this cost, or any spare one if the place allows none."""
    if cost < board.extremes[1]:
        for at in range(item(board.span, 2 * place), item(board.span, 2 * place + 1), WIDE_LANES):
            lane = simd.lane_of(_spare_costs(work, place, at), cost)
            if lane < WIDE_LANES:
                return at + lane
    label = 0
    while work.used[label] >= board.capacity[label]:
        label += 1
    return label


@helper
def _hint(
    work: Scratch, parents: tuple[np.ndarray, np.ndarray], place: int, step: int, bonus: int
) -> None:
    """Favour, in a hole, the labels that the parents have beside the one a `step` away."""
    hole = len(work.used) - 1
    for p in range(2):
        there = item(work.holes.where, p * (hole + 1) + item(work.target, place + step))
        label = item(parents[p], there - step) if there >= 0 else hole
        if label != hole:
            work.holes.rows[np.uint64(place), np.uint64(label)] -= bonus


@helper
def _open(
    board: Board,
    work: Scratch,
    parents: tuple[np.ndarray, np.ndarray],
    place: int,
    bonus: int,
    count: int,
) -> None:
    """Make a hole number `count` of the frontier."""
    holes = work.holes
    sum_row(board, work.target, place, holes.rows, place * holes.rows.shape[1], work.starts)
    for side in range(4):
        _hint(work, parents, place, item(board.plan.near, side), bonus)
    holes.order[place], work.listed[count] = count, place
    holes.cheapest[count] = _cheapest(board, work, place)
    work.spent[0] += 1


@helper
def _spread(board: Board, work: Scratch, place: int, label: int, adding: bool) -> None:
    """Add a label's costs to the rows of the frontier round it, or take them away."""
    (_, slots, width), rows, count = board.tables.shape, work.holes.rows, np.uint64(0)
    for s in range(slots):
        work.starts[count] = s
        count += np.uint64(item(work.holes.order, place + item(board.plan.steps, s)) >= 0)
    for k in range(count):
        s = item(work.starts, k)
        beside = place + item(board.plan.steps, s)
        to, start = beside * width, (label * slots + s) * width
        for at in range(item(board.span, 2 * beside), item(board.span, 2 * beside + 1), WIDE_LANES):
            row, costs = simd.load(rows, to + at), simd.load(board.tables, start + at)
            simd.store(rows, to + at, simd.add(row, costs) if adding else simd.subtract(row, costs))


@helper
def _offer_spares(board: Board, work: Scratch) -> None:
    for label in range(work.by_label.shape[1]):
        spare = label < len(work.used) and item(work.used, label) < item(board.capacity, label)
        work.by_label[0, label], work.by_label[1, label] = item(board.extremes, 1 - spare), 0


@helper
def _offer_placed(board: Board, work: Scratch, paid: np.ndarray) -> None:
    """A label outside the pasted region can be had too, for about what its place would lose."""
    share = 0.8 + 0.3 * uniform(work.random)
    for place in board.plan.places:
        label = item(work.target, place)
        if label != len(work.used) - 1 and not item(work.pasted, place):
            price = max(0, _TOLL / board.unit - share * item(paid, place))
            if item(work.by_label, label) > 0 or price < work.by_label[1, label]:
                work.by_label[0, label], work.by_label[1, label] = board.extremes[0], price
                work.holes.victim[label] = place


@helper
def _take_best(board: Board, work: Scratch, count: int) -> tuple[int, int]:
    """Remove the cheapest hole from the frontier. Returns it and its label."""
    holes = work.holes
    while True:
        best, low = 0, item(holes.cheapest, 0)
        for k in range(1, count):
            if item(holes.cheapest, k) < low:
                best, low = k, item(holes.cheapest, k)
        place = item(work.listed, best)
        holes.cheapest[best] = cost = _cheapest(board, work, place)
        if cost <= low:  # or else its label has been taken since
            work.listed[best], holes.cheapest[best] = (
                work.listed[count - 1],
                holes.cheapest[count - 1],
            )
            holes.order[work.listed[best]], holes.order[place] = best, -1
            return place, _label_costing(board, work, place, cost)


@helper
def _touches_label(board: Board, target: np.ndarray, place: int) -> bool:
    across = min(item(target, place - 1), item(target, place + 1))
    along = min(item(target, place - board.plan.stride), item(target, place + board.plan.stride))
    return min(across, along) < len(board.capacity) - 1


@kernel
def refill(board: Board, work: Scratch, mother: Layout, father: np.ndarray) -> None:
    """Complete `work.target`, whose labels `work.used` counts.

    Hints from the parents let a displaced fragment grow back whole in a new place.
    """
    plan, target, holes, parents = board.plan, work.target, work.holes, (mother.labels, father)
    hole, count, takes = (
        len(work.used) - 1,
        0,
        below(work.random, _MOST_TAKEN),
    )
    bonus = int(_LARGEST_BONUS * uniform(work.random) / board.unit)
    for p in range(2):
        for place in plan.places:
            own = np.uint64(item(parents[p], place))
            holes.where[p, own] = place if board.capacity[own] <= 2 else -1
        holes.where[p, hole] = -1
    _offer_spares(board, work)
    if takes:
        _offer_placed(board, work, mother.paid)
    pending = 0  # holes to add to the frontier, listed from the end
    for place in plan.places:
        if item(target, place) == hole and _touches_label(board, target, place):
            pending += 1
            work.listed[-pending] = place
    while count or pending:
        for k in range(pending):
            _open(
                board, work, parents, item(work.listed, len(work.listed) - 1 - k), bonus, count + k
            )
        place, label = _take_best(board, work, count + pending)
        count, pending, target[place] = count + pending - 1, 0, label
        _spread(board, work, place, label, True)
        for side in range(8):
            step = item(plan.near, side)
            if item(holes.order, place + step) >= 0:
                if side < 4:
                    _hint(work, parents, place + step, -step, bonus)
            elif (
                side < 4
                and item(target, place + step) == hole
                and item(plan.row, place + step) >= 0
            ):
                pending += 1
                work.listed[-pending] = place + step
        if work.used[label] < board.capacity[label]:
            work.used[label] += 1
        else:
            pending, takes = pending + 1, takes - 1
            work.listed[-pending] = victim = item(holes.victim, label)
            target[victim] = hole
            _spread(board, work, victim, label, False)
            if not takes:
                _offer_spares(board, work)
        work.by_label[0, label] = board.extremes[int(work.used[label] >= board.capacity[label])]
        for step in plan.near:
            if item(holes.order, place + step) >= 0:
                holes.cheapest[holes.order[place + step]] = _cheapest(board, work, place + step)
