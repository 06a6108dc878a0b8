"""The problem that every solver takes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mrf_recon._utils.validation import first
from mrf_recon.errors import InputError
from mrf_recon.inference.arrays import (
    ScaledTables,
    as_counts,
    as_edges,
    as_integers,
    as_lattice,
    as_pairwise,
    as_table_index,
    as_unary,
)


class MRF:
    """A pairwise Markov random field, with an optional constraint on how often labels are used.

        E(x) = Σ_i unary[i, x_i] + Σ_e pairwise[table_index[e], x_i, x_j],  edges[e] = (i, j)

    Lower is better, and an infinite cost forbids its entry. Edges may repeat and sites may have
    none. The arrays are copied and read-only.

    Parameters
    ----------
    unary : (n, L) array, or a list of n vectors if sites differ in their number of labels.
    edges : (E, 2) site indices.
    pairwise : (T, L, L) array, one (L, L) table, a list of tables of different shapes, or
        `ScaledTables`.
    table_index : (E,) table of each edge. Without it, T must be 1 or E.
    counts : (L,) how many sites take each label. They sum to n.
    at_most : whether `counts` are upper bounds instead, which may sum to more than n.
    lattice : `(rows, cols)`, if the sites are a grid numbered row by row. Region search then
        applies however the edges and tables are numbered.

    >>> mrf = mrf_recon.MRF(np.eye(3), [(0, 1), (1, 2)], 1 - np.eye(3), counts=[2, 1, 0])

    Attributes
    ----------
    The parameters, as arrays padded to L labels, and `label_sizes`, each site's own number of
    labels. Padding has infinite unary cost.
    """

    def __init__(
        self,
        unary: ArrayLike | Sequence[ArrayLike],
        edges: ArrayLike,
        pairwise: ArrayLike | Sequence[ArrayLike] | ScaledTables,
        table_index: ArrayLike | None = None,
        counts: ArrayLike | None = None,
        *,
        at_most: bool = False,
        lattice: tuple[int, int] | None = None,
    ) -> None:
        self.unary, self.label_sizes = as_unary(unary)
        self.n_sites, self.n_labels = self.unary.shape
        self.lattice = None if lattice is None else as_lattice(lattice, self.n_sites)
        self.edges = as_edges(edges, self.n_sites)
        self.pairwise, shapes = as_pairwise(pairwise, self.n_labels)
        self.table_index = as_table_index(table_index, len(self.pairwise), len(self.edges))
        given, needed = shapes[self.table_index], self.label_sizes[self.edges]
        if (e := first((given != needed).any(1) & (given != self.n_labels).any(1))) is not None:
            raise InputError(
                f"edge {e} joins sites with {needed[e, 0]} and {needed[e, 1]} labels, "
                f"but its table is {given[e, 0]}×{given[e, 1]}"
            )
        if at_most and counts is None:
            raise InputError("at_most=True needs counts")
        self.at_most = bool(at_most)
        self.counts = None if counts is None else as_counts(counts, self.unary.shape, self.at_most)
        for array in (self.unary, self.edges, self.pairwise, self.table_index, self.counts):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def __repr__(self) -> str:
        counts = "no" if self.counts is None else "at-most" if self.at_most else "exact"
        return (
            f"MRF({self.n_sites} sites, {self.n_labels} labels, {len(self.edges)} edges, "
            f"{len(self.pairwise)} tables, {counts} counts)"
        )

    def energy(self, labels: ArrayLike) -> float:
        """The sum of a labelling's costs, in float64. `feasible` checks the counts."""
        return float(sum(terms.sum(dtype=np.float64) for terms in self.terms(labels)))

    def terms(self, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """A labelling's (n,) unary and (E,) pairwise costs."""
        x = self.check_labels(labels)
        pairs = self.pairwise[self.table_index, x[self.edges[:, 0]], x[self.edges[:, 1]]]
        return self.unary[np.arange(self.n_sites), x], pairs

    def meets_counts(self, labels: ArrayLike) -> bool:
        """Whether a labelling uses no label more often than allowed."""
        used = np.bincount(self.check_labels(labels), minlength=self.n_labels)
        return self.counts is None or bool((used <= self.counts).all())

    def feasible(self, labels: ArrayLike) -> bool:
        """Whether a labelling meets the counts and uses no forbidden entry."""
        return self.meets_counts(labels) and self.energy(labels) < np.inf

    def check_labels(self, labels: ArrayLike) -> np.ndarray:
        """A labelling as (n,) int64, or an error."""
        x = as_integers(labels, "labels").ravel()
        if len(x) != self.n_sites:
            raise InputError(f"got {len(x)} labels for {self.n_sites} sites")
        if x.min() < 0 or x.max() >= self.n_labels:
            raise InputError(f"labels must lie in 0..{self.n_labels - 1}")
        return x
