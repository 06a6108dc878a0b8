"""An MRF's terms sorted by their number of sites, with the sizes that solvers go by."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from mrf_recon._utils.validation import first
from mrf_recon.errors import InputError
from mrf_recon.inference import rounding
from mrf_recon.inference.infeasibility import proved_impossible
from mrf_recon.inference.kernels.factor_graph import FactorGraph, by_site
from mrf_recon.inference.kernels.spreads import spreads_of
from mrf_recon.inference.mrf import MRF
from mrf_recon.inference.pairs import pairs_of
from mrf_recon.inference.tables import Factors, pick, ragged


class Terms:
    """The MRF's energy is `offset + scale × energy(labels)`.

    `offset` is the sum of each term's least cost. `scale` is the costs' typical spread at one site,
    so that temperatures mean the same on every problem. A forbidden entry counts as `forbidden`,
    more than any allowed labelling costs in all; `penalty` is that in units of `scale`.

    Attributes
    ----------
    singles, pairs, larger : the terms over one site, two, and more, as the MRF has them.
    regular : whether all are over two sites at most, with tables of one size that float32 holds.
    floor, capacity : bounds on the counts, or None. `floor` is 0 where `capacity` implies it.
    tight : whether the counts are exact.
    whole : whether every energy is a whole number.
    offset_error : the most that rounding can have moved `offset`.
    """

    def __init__(
        self, mrf: MRF, for_marginals: bool = False, hurry: Callable[[], bool] = bool
    ) -> None:
        """Marginals need every edge, the MRF's own units, and no odds for a forbidden entry."""
        self._hurry = hurry
        (self.n_sites, self.n_labels), self.sizes = mrf.unary.shape, mrf.label_sizes
        self.floor, self.capacity = rounding.count_bounds(mrf.count_range, self.n_sites)
        self.tight = self.capacity is not None and bool(self.capacity.sum() == self.n_sites)
        lone = [factor for factor in mrf.factors if len(factor[0]) == 1]
        self.singles = mrf.unary.astype(np.float64, copy=bool(lone))
        for (site,), costs in lone:
            self.singles[site, : len(costs)] += costs
        self.singles.flags.writeable = False
        self.pairs = _, tables, index, weights = pairs_of(mrf, keep_zeros=for_marginals)
        self.larger = Factors(factor for factor in mrf.factors if len(factor[0]) > 2)

        flat, rows = ragged(tables), np.arange(0, self.singles.size + 1, self.n_labels)
        self.of_singles = one = spreads_of(self.singles.ravel(), rows)
        self.of_tables = two = spreads_of(flat.values, flat.starts)
        self.of_larger = more = spreads_of(self.larger.values, self.larger.starts)
        if (stuck := first(one.forbids == 2)) is not None:
            raise proved_impossible(mrf, stuck)
        self.whole = one.whole and two.whole and more.whole and (weights == np.rint(weights)).all()
        self.forbidden_pairs = bool(two.forbids.any() or more.forbids.any())
        mass, squares = (np.bincount(index, w, len(tables)) for w in (weights, weights**2))
        self.offset = float(one.low.sum() + mass @ two.low + more.low.sum())
        summed = float(np.abs(one.low).sum() + mass @ np.abs(two.low) + np.abs(more.low).sum())
        self.offset_error = 0.0 if self.whole and summed < 2**53 else 1e-14 * summed
        self.span = float(one.span.sum() + mass @ two.span + more.span.sum())
        if not self.span + abs(self.offset) < 1e100:
            raise InputError("these costs are too large to add up; scale them below 1e100")
        variance = one.deviation @ one.deviation + 2 * squares @ two.deviation**2
        variance += np.diff(self.larger.first) @ more.deviation**2
        self.spread = float(np.sqrt(variance / self.n_sites)) or 1.0
        self.scale = 1.0 if for_marginals else self.spread
        margin = 100.0 if for_marginals else self.scale
        self.forbidden = self.span + max(margin, 1e-9 * self.span)  # so that rounding keeps it
        self.forbidden = float(np.ceil(self.forbidden)) if self.whole else self.forbidden
        self.penalty = self.forbidden / self.scale
        self.regular = isinstance(tables, np.ndarray) and not self.larger and self.penalty < 1e30
        if self.span > 1e30 * self.spread:  # past float32
            raise InputError(
                "the costs span over 30 orders of magnitude; use inf to forbid an entry"
            )

    @property
    def n_slots(self) -> int:
        """How many times a site is named by a term over several."""
        return 2 * len(self.pairs.edges) + len(self.larger.site)

    @property
    def n_terms(self) -> int:
        """How many costs an energy sums."""
        return self.n_sites + len(self.pairs.edges) + len(self.larger)

    @cached_property
    def smallest_size(self) -> float:
        """The least absolute value of any cost but 0."""
        parts = self.singles, ragged(self.pairs.tables).values, self.larger.values
        single, pair, larger = (np.abs(part[part != 0]).min(initial=np.inf) for part in parts)
        return float(min(single, pair * self.pairs.weights.min(initial=1), larger))

    @property
    def smooth(self) -> bool:
        """Whether many sites with few neighbours share each label, as in an image."""
        return self.n_sites >= max(16 * self.n_labels, 256) and self.n_slots <= 28 * self.n_sites

    @property
    def scarce(self) -> np.ndarray:
        """(L,) whether each label's count is constrained."""
        if self.capacity is None or self.floor is None:
            return np.zeros(self.n_labels, bool)
        return (self.capacity < self.n_sites) | (self.floor > 0)

    @property
    def submodular(self) -> bool:
        """Whether there are two labels, and no edge gains by its sites' disagreeing."""
        if self.n_labels != 2 or self.larger:
            return False
        a, b, c, d = np.asarray(self.pairs.tables).reshape(-1, 4).T
        return bool((a + d <= b + c + 1e-14 * np.abs(b + c)).all())

    @cached_property
    def entries(self) -> float:
        """The size of each term's table times its number of sites, in all."""
        pairs = np.diff(ragged(self.pairs.tables).starts)[self.pairs.indices].sum()
        return float(2 * pairs + np.diff(self.larger.starts) @ np.diff(self.larger.first))

    def assign(self, values: np.ndarray) -> np.ndarray:
        """The labelling of least (n, L) value within the counts; a quick one once time is up."""
        return rounding.assign(values, self.capacity, self._hurry, self.floor)

    def random_labels(self, rng: np.random.Generator) -> np.ndarray:
        """A labelling within the counts."""
        return rounding.random_labels(self.n_sites, self.n_labels, self.capacity, rng, self.floor)

    def balance(self, beliefs: np.ndarray, prices: np.ndarray, temperature: float) -> np.ndarray:
        """Prices that bring unpriced (n, L) beliefs nearer to the counts."""
        assert self.capacity is not None and self.floor is not None
        return rounding.balance(beliefs, prices, self.floor, self.capacity, temperature)

    def worth(self, prices: np.ndarray) -> float:
        """The most that a labelling within the counts can pay at these prices."""
        if self.capacity is None or self.floor is None:
            return 0.0
        return float(prices @ np.where((prices > 0) | self.tight, self.capacity, self.floor))

    def energy(self, labels: np.ndarray) -> float:
        """The scaled energy, which also ranks labellings that use forbidden entries."""
        (edges, tables, index, weights), x = self.pairs, labels.astype(np.int64, copy=False)
        parts = (
            self.singles[np.arange(self.n_sites), x] - self.of_singles.low,
            weights * (pick(tables, index, *x[edges].T) - self.of_tables.low[index]),
            self.larger.costs(x) - self.of_larger.low,
        )
        return float(sum(np.minimum(part, self.forbidden).sum() for part in parts)) / self.scale

    @cached_property
    def factor_graph(self) -> FactorGraph:
        """The terms for kernels that take any model. The pairs are its first factors."""
        (edges, tables, index, weights), larger = self.pairs, self.larger
        flat = ragged(tables)
        values = np.append(
            flat.values - np.repeat(self.of_tables.low, np.diff(flat.starts)),
            larger.values - np.repeat(self.of_larger.low, np.diff(larger.starts)),
        )
        shapes = flat.shapes.astype(np.int32)
        strides = np.stack([shapes[:, 1], np.ones_like(shapes[:, 1])], axis=1)
        slots = _joined(np.arange(0, edges.size + 1, 2), edges.size + larger.first[1:])
        site = _joined(edges.astype(np.int32).ravel(), larger.site)
        factor = np.arange(len(edges), dtype=np.int32).repeat(2)
        return FactorGraph(
            self.singles, self.of_singles.low, self.sizes, values,
            _joined(flat.starts[index], len(flat.values) + larger.starts[:-1]),
            _joined(weights, np.ones(len(larger))), slots, site,
            _joined(shapes.take(index, axis=0).ravel(), larger.size),
            _joined(strides.take(index, axis=0).ravel(), larger.stride),
            _joined(factor, len(edges) + np.arange(len(larger)).repeat(np.diff(larger.first))),
            *by_site(site, self.n_sites), self.forbidden,
        )  # fmt: skip

    @cached_property
    def leaves_first(self) -> np.ndarray | None:
        """For a forest, an order in which each site shares at most one term with later ones."""
        n, factors = self.n_sites, len(self.pairs.edges) + len(self.larger)
        if self.n_slots - factors >= n:
            return None
        arity = np.append(np.full(len(self.pairs.edges), 2), np.diff(self.larger.first))
        ends = np.append(self.pairs.edges, self.larger.site), n + np.arange(factors).repeat(arity)
        # Before SciPy 1.15, `dijkstra` takes only 32-bit indices.
        indices = tuple(end.astype(np.int32) for end in ends)
        links = sparse.coo_array((np.ones(self.n_slots), indices), (n + factors,) * 2).tocsr()
        trees, tree_of = csgraph.connected_components(links, directed=False)
        if self.n_slots != n + factors - trees:
            return None
        roots = np.unique(tree_of, return_index=True)[1]
        depth = csgraph.dijkstra(links, directed=False, indices=roots, min_only=True)
        return np.argsort(-depth[:n], kind="stable")


def _joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """End to end, in the first's type. Fresh memory is much of a cut's time, so none is wasted."""
    return np.append(first, second.astype(first.dtype)) if len(second) else first
