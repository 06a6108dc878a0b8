"""Sequential tree-reweighted message passing (Kolmogorov, 2006), with count multipliers.

The counts enter as a price λ_l on each label. For any prices (non-negative ones, if the counts
are upper bounds), a bound on the priced problem minus Σ λ_l count_l bounds the constrained one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mrf_recon._utils.settings import require
from mrf_recon.inference.costs import Arcs, Costs
from mrf_recon.inference.kernels.jit import kernel
from mrf_recon.inference.kernels.products import product, smallest
from mrf_recon.inference.kernels.simd import aligned_zeros
from mrf_recon.inference.message_passing.messages import add_incoming, decode
from mrf_recon.inference.rounding import balance
from mrf_recon.inference.run import Options, Run

_BATCH = 32
_PRICE_TEMPERATURE = 0.05


@dataclass(frozen=True)
class TrwsOptions(Options):
    """`multiplier_step` is how far prices move to balance the beliefs; 0 keeps them fixed."""

    multiplier_step: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, 0, 1, "multiplier_step")


class _Pass(NamedTuple):
    """One direction of an iteration. Site `order[k]` needs batches `first[k]:first[k + 1]`."""

    order: np.ndarray
    share: np.ndarray  # γ: the part of a site's belief that each outgoing message carries
    kept: np.ndarray  # the part that none of them carries
    first: np.ndarray
    bounds: np.ndarray  # batch q holds arcs[bounds[q]:bounds[q + 1]], which share a table
    arcs: np.ndarray


class Reweighting:
    """The state of TRW-S: messages and prices."""

    def __init__(self, costs: Costs) -> None:
        self.costs = costs
        self.messages = aligned_zeros((len(costs.source), costs.width), np.float32)
        self.prices = np.zeros(costs.n_labels)
        self._beliefs = costs.padded(costs.unary)
        self._scratch = aligned_zeros((2, _BATCH, costs.width), np.float32)
        forest = costs.leaves_first
        order = np.arange(costs.n_sites) if forest is None else forest
        self._forward = _schedule(costs, order, forest is not None)
        self._backward = _schedule(costs, order[::-1].copy(), forest is not None)

    def iterate(self, multiplier_step: float = 0.0) -> float:
        """Move the prices, then pass backward and forward. Returns a float32 bound."""
        costs = self.costs
        if costs.capacity is not None and multiplier_step:
            own = self._beliefs[:, : costs.n_labels] - self.prices
            wanted = balance(own, self.prices, costs.capacity, costs.tight, _PRICE_TEMPERATURE)
            self.prices = self.prices + multiplier_step * (wanted - self.prices)
        for direction in (self._backward, self._forward):
            self._beliefs = costs.padded(costs.unary + self.prices)
            bound = _sweep(
                direction,
                self._beliefs,
                self.messages,
                costs.arcs,
                costs.panels,
                self._scratch,
            )
        return self._in_mrf_units(bound)

    def certified_bound(self) -> float:
        """The bound that the present messages prove, recomputed from the costs in float64."""
        costs = self.costs
        beliefs = costs.unary + self.prices
        bound, magnitude = _certify(
            self._forward,
            beliefs,
            self.messages,
            costs.arcs,
            costs.tables,
            np.empty((3, costs.n_labels)),
        )
        rounding = 1e-13 * (costs.scale * (magnitude + costs.n_sites) + abs(costs.offset))
        return self._in_mrf_units(bound) - rounding

    def labellings(self, origin: int | None = None, rounded: bool = True) -> list[np.ndarray]:
        """Decodings against the forward messages, last site first; or outwards from `origin`."""
        costs = self.costs
        order = self._backward.order if origin is None else costs.outwards_from(origin)
        return decode(costs, costs.unary + self.prices, self.messages, order, rounded)

    def _in_mrf_units(self, bound: float) -> float:
        costs = self.costs
        paid = 0.0 if costs.capacity is None else float(self.prices @ costs.capacity)
        return costs.offset + costs.scale * (bound - paid)


def trws(run: Run, options: TrwsOptions) -> None:
    """Raise the bound, and decode a labelling after each iteration."""
    state = Reweighting(run.costs)
    best, stalled = -np.inf, 0
    for count, _ in enumerate(run.iterations(100), start=1):
        bound = state.iterate(options.multiplier_step / (1 + count / 20))
        # Decodings take turns, since one iteration changes them little.
        origin = None if count % 2 else int(run.rng.integers(run.mrf.n_sites))
        for labels in state.labellings(origin, rounded=count % 3 == 1):
            run.offer(labels)
        stalled = 0 if bound > best + 1e-6 * run.costs.scale else stalled + 1
        best = max(best, bound)
        # A certificate costs several iterations, so take one only now and then. A time limit
        # may leave no room for the last.
        due = count.bit_count() == 1 and (count >= 64 or bool(options.time_limit))
        if due or run.energy - bound < 1e-3 * run.costs.scale:
            run.raise_bound(state.certified_bound())
        if stalled == 20:
            break
    if not (run.expired or due):
        run.raise_bound(state.certified_bound())


def _schedule(costs: Costs, order: np.ndarray, forest: bool) -> _Pass:
    """Delay each message until it is needed, so that messages through one table go together.

    On a grid, a whole row's messages to the next row make one batch. The result is the same as
    sending them site by site.
    """
    rank = np.argsort(order)
    arcs = np.flatnonzero(rank[costs.source] < rank[costs.target])
    arcs = arcs[np.lexsort((rank[costs.source[arcs]], costs.table[arcs]))]
    outgoing = np.bincount(costs.source[arcs], minlength=len(order))
    incoming = np.bincount(costs.target[arcs], minlength=len(order))
    # Chains through a site share its belief equally. In a forest one pass is exact without that.
    share = 1 / np.maximum(outgoing if forest else np.maximum(outgoing, incoming), 1)
    batch, due = np.empty((2, len(arcs)), np.int64)
    _group(costs.table[arcs], rank[costs.source[arcs]], rank[costs.target[arcs]], batch, due)
    by_time = np.argsort(due[batch], kind="stable")
    bounds = np.flatnonzero(np.diff(batch[by_time], prepend=-1, append=-1))
    first = np.searchsorted(due[batch[by_time][bounds[:-1]]], np.arange(len(order) + 1))
    return _Pass(order, share, np.maximum(1 - share * outgoing, 0), first, bounds, arcs[by_time])


@kernel
def _group(
    table: np.ndarray, ready: np.ndarray, needed: np.ndarray, batch: np.ndarray, due: np.ndarray
) -> None:
    """Give each arc a batch, and each batch the time its first message is needed."""
    q, size = -1, 0
    for k in range(len(table)):
        if k == 0 or table[k] != table[k - 1] or ready[k] >= due[q] or size == _BATCH:
            q, size = q + 1, 0
            due[q] = needed[k]
        batch[k], due[q], size = q, min(due[q], needed[k]), size + 1


@kernel
def _sweep(
    plan: _Pass,
    beliefs: np.ndarray,
    messages: np.ndarray,
    links: Arcs,
    panels: np.ndarray,
    scratch: np.ndarray,
) -> float:
    """m_ij(b) = min_a γ_i belief_i(a) − m_ji(a) + P(a, b). The minima removed sum to the bound."""
    start, into, source, reverse, table, weight = links
    bound, width = 0.0, beliefs.shape[1]
    vectors, results = scratch[0], scratch[1]
    for k in range(len(plan.order)):
        for q in range(plan.first[k], plan.first[k + 1]):
            arcs = plan.arcs[plan.bounds[q] : plan.bounds[q + 1]]
            for m in range(len(arcs)):
                h = arcs[m]
                belief, back, vector = beliefs[source[h]], messages[reverse[h]], vectors[m]
                share, inverse = np.float32(plan.share[source[h]]), np.float32(1 / weight[h])
                for a in range(np.uint64(width)):
                    vector[a] = (share * belief[a] - back[a]) * inverse
            product(vectors[: len(arcs)], panels[table[arcs[0]]], results, True)
            for m in range(len(arcs)):
                result, message, factor = results[m], messages[arcs[m]], np.float32(weight[arcs[m]])
                low = smallest(result)
                bound += low * weight[arcs[m]]
                for b in range(np.uint64(width)):
                    message[b] = (result[b] - low) * factor
        i = plan.order[k]
        add_incoming(beliefs[i], messages, into[start[i] : start[i + 1]])
        bound += plan.kept[i] * smallest(beliefs[i])
    return bound


@kernel
def _certify(
    plan: _Pass,
    beliefs: np.ndarray,
    messages: np.ndarray,
    links: Arcs,
    tables: np.ndarray,
    scratch: np.ndarray,
) -> tuple[float, float]:
    """Split the reparameterised energy into one term a site and one an edge, and sum their minima.

    That is a lower bound whatever the messages are. Also returns the sum of the terms' sizes.
    """
    start, into, source, reverse, table, weight = links
    size = beliefs.shape[1]
    bound = magnitude = 0.0
    for i in range(len(beliefs)):
        add_incoming(beliefs[i], messages, into[start[i] : start[i + 1]])
        low = np.inf
        for a in range(size):
            low = min(low, beliefs[i, a])
        bound += plan.kept[i] * low
        magnitude += abs(low)
    for h in plan.arcs:
        flipped = table[h] % 2
        for a in range(size):
            scratch[flipped, a] = (
                plan.share[source[h]] * beliefs[source[h], a] - messages[reverse[h], a]
            )
            scratch[1 - flipped, a] = -messages[h, a]
        least, factor = scratch[2], weight[h]
        least[:] = np.inf
        for a in range(size):
            row, added = tables[table[h] // 2, a], scratch[0, a]
            for b in range(size):
                value = added + factor * row[b]
                least[b] = value if value < least[b] else least[b]
        low = np.inf
        for b in range(size):
            low = min(low, least[b] + scratch[1, b])
        bound += low
        magnitude += abs(low)
    return bound, magnitude
