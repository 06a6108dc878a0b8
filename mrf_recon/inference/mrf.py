"""The problem that every solver takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mrf_recon._utils import limits
from mrf_recon._utils.validation import first
from mrf_recon.errors import InputError


class ScaledTables:
    """The (T, L, L) array `scales[:, None, None] * base`, without storing it.

    A Koopmans-Beckmann QAP is one distance matrix times a flow for each edge. Pass this as an
    MRF's `pairwise`; it indexes like the array that it stands for.
    """

    ndim = 3

    def __init__(self, base: ArrayLike, scales: ArrayLike) -> None:
        self.base = _costs(base, "base").astype(np.float64)
        self.scales = _costs(scales, "scales").astype(np.float64)
        if self.base.ndim != 2 or self.scales.ndim != 1:
            raise InputError("ScaledTables takes one (L, L) table and (T,) scales")
        if np.isinf(self.base).any() or np.isinf(self.scales).any():
            raise InputError("ScaledTables takes finite values only")
        self.shape = (len(self.scales), *self.base.shape)

    def __len__(self) -> int:
        return len(self.scales)

    def __getitem__(self, key: Any) -> np.ndarray:
        scales = np.broadcast_to(self.scales[:, None, None], self.shape)
        return scales[key] * np.broadcast_to(self.base, self.shape)[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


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
        self.unary, self.label_sizes = _unary(unary)
        self.n_sites, self.n_labels = self.unary.shape
        self.lattice = None if lattice is None else _lattice(lattice, self.n_sites)
        self.edges = _edges(edges, self.n_sites)
        self.pairwise, shapes = _pairwise(pairwise, self.n_labels)
        self.table_index = _table_index(table_index, len(self.pairwise), len(self.edges))
        given, needed = shapes[self.table_index], self.label_sizes[self.edges]
        if (e := first((given != needed).any(1) & (given != self.n_labels).any(1))) is not None:
            raise InputError(
                f"edge {e} joins sites with {needed[e, 0]} and {needed[e, 1]} labels, "
                f"but its table is {given[e, 0]}×{given[e, 1]}"
            )
        if at_most and counts is None:
            raise InputError("at_most=True needs counts")
        self.at_most = bool(at_most)
        self.counts = None if counts is None else _counts(counts, self.unary.shape, self.at_most)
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
        x = _integers(labels, "labels").ravel()
        if len(x) != self.n_sites:
            raise InputError(f"got {len(x)} labels for {self.n_sites} sites")
        if x.min() < 0 or x.max() >= self.n_labels:
            raise InputError(f"labels must lie in 0..{self.n_labels - 1}")
        return x


def _costs(values: Any, name: str) -> np.ndarray:
    """A C-ordered copy: float32 stays so, and everything else becomes float64."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}")
    dtype = np.dtype(np.float32 if array.dtype == np.float32 else np.float64)
    limits.check_memory(name, array.size * dtype.itemsize)
    array = np.array(array, dtype, order="C")
    if array.size and not array.min() > -np.inf:
        raise InputError(f"{name} holds NaN or −inf; use +inf to forbid an entry")
    return array


def _integers(values: Any, name: str) -> np.ndarray:
    array = _costs(values, name)
    if (array != np.rint(array)).any() or (np.abs(array) > 2**53).any():
        raise InputError(f"{name} must be whole numbers")
    return array.astype(np.int64)


def _padded(parts: Sequence[Any], name: str, shape: tuple[int, ...], fill: float) -> np.ndarray:
    limits.check_memory(name, 8.0 * len(parts) * np.prod(shape, dtype=float))
    padded = np.full((len(parts), *shape), fill)
    for k, part in enumerate(parts):
        values = _costs(part, name)
        if values.ndim != len(shape) or np.greater(values.shape, shape).any():
            raise InputError(f"{name}[{k}] has shape {values.shape}, which does not fit {shape}")
        padded[k][tuple(slice(size) for size in values.shape)] = values
    return padded


def _unary(unary: Any) -> tuple[np.ndarray, np.ndarray]:
    rows = unary if isinstance(unary, list | tuple) else []
    sizes = np.array([_costs(row, "unary").size for row in rows])
    if len(set(sizes)) > 1:
        array = _padded(unary, "unary", (int(sizes.max()),), np.inf)
    else:
        array = _costs(unary, "unary")
        if array.ndim != 2 or not array.size:
            raise InputError(f"unary must have shape (sites, labels), not {array.shape}")
        sizes = np.full(len(array), array.shape[1])
    if not sizes.all():
        raise InputError(f"site {sizes.argmin()} has no labels")
    return array, sizes


def _lattice(lattice: ArrayLike, sites: int) -> tuple[int, int]:
    shape = _integers(lattice, "lattice")
    if shape.shape != (2,) or shape.min() < 1 or shape.prod() != sites:
        raise InputError(f"lattice must be (rows, cols) with {sites} sites in all, not {lattice!r}")
    return int(shape[0]), int(shape[1])


def _edges(edges: Any, sites: int) -> np.ndarray:
    array = _integers(edges, "edges")
    if not array.size:
        return array.reshape(0, 2)
    if array.ndim != 2 or array.shape[1] != 2:
        raise InputError(f"edges must have shape (E, 2), not {array.shape}")
    if (e := first(((array < 0) | (array >= sites)).any(axis=1))) is not None:
        raise InputError(f"edge {e}, {array[e].tolist()}, is out of range for {sites} sites")
    if (e := first(array[:, 0] == array[:, 1])) is not None:
        raise InputError(f"edge {e} joins site {array[e, 0]} to itself; put that cost in unary")
    return array


def _pairwise(pairwise: Any, size: int) -> tuple[np.ndarray | ScaledTables, np.ndarray]:
    """The padded tables, and the (T, 2) shapes they came in."""
    if (
        isinstance(pairwise, list | tuple)
        and len(pairwise)
        and _costs(pairwise[0], "pairwise").ndim == 2
    ):
        padded = _padded(pairwise, "pairwise", (size, size), 0.0)
        return padded, np.array([np.shape(table) for table in pairwise])
    tables = pairwise if isinstance(pairwise, ScaledTables) else _costs(pairwise, "pairwise")
    if isinstance(tables, np.ndarray) and (tables.ndim == 2 or not tables.size):
        tables = tables[None] if tables.size else tables.reshape(0, size, size)
    if tables.shape[1:] != (size, size):
        raise InputError(f"pairwise must have shape (T, {size}, {size}), not {tables.shape}")
    return tables, np.full((len(tables), 2), size)


def _table_index(table_index: Any, tables: int, edges: int) -> np.ndarray:
    if table_index is None:
        if edges and tables not in (1, edges):
            raise InputError(f"{tables} tables for {edges} edges: give 1, {edges} or a table_index")
        return np.zeros(edges, np.int64) if tables == 1 else np.arange(edges)
    array = _integers(table_index, "table_index")
    if array.shape != (edges,):
        raise InputError(f"table_index must have shape ({edges},), not {array.shape}")
    if edges and (array.min() < 0 or array.max() >= tables):
        raise InputError(f"table_index is out of range for {tables} tables")
    return array


def _counts(counts: Any, shape: tuple[int, ...], at_most: bool) -> np.ndarray:
    sites, size = shape
    array = _integers(counts, "counts")
    if array.shape != (size,):
        raise InputError(f"counts must have shape ({size},), not {array.shape}")
    if array.min() < 0:
        raise InputError("counts can't be negative")
    total = int(array.sum())
    if total < sites:
        raise InputError(f"counts sum to {total}, too few for {sites} sites")
    if total > sites and not at_most:
        raise InputError(
            f"counts sum to {total} but there are {sites} sites; for upper bounds pass at_most=True"
        )
    return array
