"""An MRF as the kernels want it: finite, of unit scale, and with each edge in both directions."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from mrf_recon._utils import limits
from mrf_recon.errors import InputError
from mrf_recon.inference.arrays import ScaledTables
from mrf_recon.inference.kernels.simd import LANES, aligned_zeros
from mrf_recon.inference.mrf import MRF
from mrf_recon.inference.rounding import assign

_Edges = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
_MERGED_ENTRIES = 1 << 22


class Arcs(NamedTuple):
    """The arcs of `Costs`, for kernels. Those into site i are `into[start[i]:start[i + 1]]`."""

    start: np.ndarray
    into: np.ndarray
    source: np.ndarray
    reverse: np.ndarray
    table: np.ndarray
    weight: np.ndarray


class Costs:
    """The MRF's energy is `offset + scale × (the energy of these costs)`.

    Costs are shifted to a minimum of 0, and divided by their typical spread at one site, so that
    temperatures mean the same on every problem. A forbidden entry costs `penalty`, more than any
    allowed labelling does in all.

    Each edge gives two arcs. Arc h costs `weight[h] * directed(table[h])[x[source], x[target]]`,
    where directed table 2t is `tables[t]` and 2t + 1 its transpose. Weights are positive, and arcs
    are sorted by table, then weight.
    """

    def __init__(
        self,
        mrf: MRF,
        least_penalty: float = 0.0,
        scale: float | None = None,
        hurry: Callable[[], bool] = bool,
    ) -> None:
        self._hurry = hurry
        self.n_sites, self.n_labels = mrf.unary.shape
        self.width = -(-self.n_labels // LANES) * LANES
        self.capacity = None if mrf.counts is None else np.minimum(mrf.counts, self.n_sites)
        self.tight = self.capacity is not None and self.capacity.sum() == self.n_sites
        edges, tables, index, weights = weighted_tables(mrf)
        limits.check_memory(
            "solving this problem",
            32.0 * len(edges) * self.width + 16.0 * len(tables) * self.n_labels * self.width,
        )
        unary = mrf.unary.astype(np.float64)
        unary_low, unary_span, unary_spread = _shift_to_zero(unary)
        table_low, table_span, table_spread = _shift_to_zero(tables)
        self.offset = float(unary_low.sum() + weights @ table_low[index])
        span = unary_span.sum() + weights @ table_span[index]
        if not span + abs(self.offset) < 1e100:
            raise InputError("these costs are too large to add up; scale them below 1e100")
        variance = (unary_spread**2).sum() + 2 * ((weights * table_spread[index]) ** 2).sum()
        self.scale = scale or float(np.sqrt(variance / self.n_sites)) or 1.0
        self.penalty = (span + least_penalty) / self.scale + 1
        if self.penalty > 1e30:  # past float32
            raise InputError(
                "the costs span over 30 orders of magnitude; use inf to forbid an entry"
            )
        self.unary = np.minimum(unary / self.scale, self.penalty)
        tables /= self.scale
        self.forbidden_pairs = bool(np.isinf(tables).any())
        self.tables = np.minimum(tables, self.penalty) if self.forbidden_pairs else tables

        directed = np.concatenate([2 * index, 2 * index + 1])
        order = np.lexsort((np.tile(weights, 2), directed))
        self.table, self.weight = directed[order], np.tile(weights, 2)[order]
        self.source, self.target = edges.T.ravel()[order], edges.T[::-1].ravel()[order]
        self.strength = self.weight * table_spread[self.table // 2] / self.scale
        self.reverse = np.roll(np.argsort(order), len(edges))[order]

    def assign(self, values: np.ndarray) -> np.ndarray:
        """The labelling of least (n, L) value within the counts; a quick one once time is up."""
        return assign(values, self.capacity, self._hurry)

    def energy(self, labels: np.ndarray) -> float:
        """The energy of these costs, which also ranks labellings that use forbidden entries."""
        once = self.table % 2 == 0
        pairs = self.tables[
            self.table[once] // 2, labels[self.source[once]], labels[self.target[once]]
        ]
        return float(self.unary[np.arange(self.n_sites), labels].sum() + self.weight[once] @ pairs)

    @cached_property
    def panels(self) -> np.ndarray:
        """The directed tables in float32, in the layout of `products`: (2T, panels, L, 16)."""
        count, size = len(self.tables), self.n_labels
        panels = aligned_zeros((count, 2, self.width // LANES, size, LANES), np.float32)
        for side, tables in enumerate((self.tables, self.tables.transpose(0, 2, 1))):
            for p, start in enumerate(range(0, size, LANES)):
                columns = tables[:, :, start : start + LANES]
                panels[:, side, p, :, : columns.shape[2]] = columns
        # Padding repeats the last label, so it never changes a minimum.
        last = (size - 1) % LANES
        panels[:, :, -1, :, last + 1 :] = panels[:, :, -1, :, last : last + 1]
        return panels.reshape(2 * count, *panels.shape[2:])

    def padded(self, rows: np.ndarray) -> np.ndarray:
        """(n, L) values as (n, width) float32, padded like `panels`."""
        padded = aligned_zeros((len(rows), self.width), np.float32)
        padded[:, : self.n_labels], padded[:, self.n_labels :] = rows, rows[:, -1:]
        return padded

    @cached_property
    def arcs(self) -> Arcs:
        """The arcs, indexed by their targets."""
        into = np.lexsort((self.source, self.target))
        start = np.searchsorted(self.target[into], np.arange(self.n_sites + 1))
        return Arcs(start, into, self.source, self.reverse, self.table, self.weight)

    def outwards_from(self, site: int) -> np.ndarray:
        """The sites by their distance from one, where a strong edge is a short one."""
        return np.argsort(csgraph.dijkstra(self._lengths, indices=site), kind="stable")

    @cached_property
    def _lengths(self) -> sparse.csr_array:
        ends = self.source.astype(np.int32), self.target.astype(np.int32)
        return sparse.csr_array((1 / (self.strength + 1e-9), ends), (self.n_sites,) * 2)

    @cached_property
    def leaves_first(self) -> np.ndarray | None:
        """For a forest, an order in which each site has at most one later neighbour."""
        n, edges = self.n_sites, len(self.source) // 2
        if edges >= n:
            return None
        links = sparse.coo_array((np.ones(2 * edges), (self.source, self.target)), (n, n)).tocsr()
        trees, tree_of = csgraph.connected_components(links)
        if edges != n - trees:
            return None
        roots = np.unique(tree_of, return_index=True)[1]
        depth = csgraph.dijkstra(links, indices=roots, min_only=True)
        return np.argsort(-depth, kind="stable")


def weighted_tables(mrf: MRF) -> _Edges:
    """Edges, a copy of the tables in use, and each edge's table and positive weight."""
    if isinstance(mrf.pairwise, ScaledTables):
        scales = mrf.pairwise.scales[mrf.table_index]
        edges, scales = mrf.edges[scales != 0], scales[scales != 0]
        signs, index = np.unique(np.sign(scales), return_inverse=True)
        given = edges, signs[:, None, None] * mrf.pairwise.base, index, np.abs(scales)
        # A QAP is quickest with its one table, so it is merged only if it may be a forest.
        return _merged(given, mrf.n_sites, most_pairs=mrf.n_sites - 1) or given
    edges, weights = mrf.edges, np.ones(len(mrf.edges))
    given = edges, mrf.pairwise, mrf.table_index, weights
    given = (mrf.lattice and _by_offset(given, mrf.lattice[1])) or given
    if merged := _merged(given, mrf.n_sites, most_pairs=len(edges)):
        return merged
    used, index = np.unique(given[2], return_inverse=True)
    return given[0], given[1][used].astype(np.float64, copy=False), index, weights


def _by_offset(given: _Edges, cols: int) -> _Edges | None:
    """Forward edges with one table an offset, if each offset's edges all cost the same."""
    edges, tables, index, weights = given
    forward, flipped = np.sort(edges), edges[:, 0] > edges[:, 1]
    step = np.diff(forward // cols).ravel() * 2 * cols + np.diff(forward % cols).ravel()
    offset = np.unique(step, return_inverse=True)[1]
    uses = np.unique(np.stack([offset, index, flipped], axis=1), axis=0)
    if len(uses) == offset.max(initial=-1) + 1 == len(np.unique(index)):
        return None  # they are numbered that way already
    shared: dict[int, np.ndarray] = {}
    for d, t, turned in uses.tolist():
        table = tables[t].T if turned else tables[t]
        if not np.array_equal(shared.setdefault(d, table), table):
            return None
    return forward, np.stack(list(shared.values())), offset, weights


def _merged(given: _Edges, n_sites: int, most_pairs: int) -> _Edges | None:
    """Sum repeated edges, which message passing would take for loops, if that takes little room."""
    edges, tables, index, weights = given
    pairs, pair_of = np.unique(edges.min(1) * n_sites + edges.max(1), return_inverse=True)
    if len(pairs) == len(edges) or len(pairs) > most_pairs:
        return None
    terms: list[list[tuple[int, bool, float]]] = [[] for _ in pairs]
    for pair, (i, j), table, weight in zip(pair_of, edges, index, weights, strict=True):
        terms[pair].append((table, i > j, weight))
    sums: dict[tuple[tuple[int, bool, float], ...], int] = {}
    sum_of = np.array([sums.setdefault(tuple(sorted(parts)), len(sums)) for parts in terms])
    if len(sums) > len(np.unique(index)) and len(sums) * tables[0].size > _MERGED_ENTRIES:
        return None
    merged = np.zeros((len(sums), *tables.shape[1:]))
    for total, parts in zip(merged, sums, strict=True):
        for table, flipped, weight in parts:
            total += weight * (tables[table].T if flipped else tables[table])
    return np.stack(np.divmod(pairs, n_sites), axis=1), merged, sum_of, np.ones(len(pairs))


def _shift_to_zero(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Subtract each row's or table's minimum in place. Returns it, the range and the deviation."""
    flat = costs.reshape(len(costs), int(np.prod(costs.shape[1:])))
    low = flat.min(axis=1)
    low[np.isinf(low)] = 0
    flat -= low[:, None]
    span, spread = np.empty((2, len(flat)))
    # People write a huge number for "forbidden". It must not set the temperatures.
    sample = flat.ravel()[:: flat.size // 5000 | 1]
    sample = sample[(sample > 0) & (sample < np.inf)]
    huge = 100 * np.quantile(sample, 0.25) if len(sample) else np.inf
    step = max(1, 65536 // flat.shape[1])
    for start in range(0, len(flat), step):
        block = flat[start : start + step]
        span[start : start + step] = block.max(axis=1, where=block < np.inf, initial=0)
        usual = block < huge
        block, count = np.where(usual, block, 0), np.maximum(usual.sum(axis=1), 1)
        deviation = np.abs(block - (block.sum(axis=1) / count)[:, None]) * usual
        spread[start : start + step] = deviation.sum(axis=1) / count
    return low, span, spread
