"""The checked arrays that an MRF holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from mrf_recon._utils import limits
from mrf_recon._utils.validation import first
from mrf_recon.errors import InputError


class ScaledTables:
    """The (T, L, L) array `scales[:, None, None] * base`, without storing it.

    A Koopmans-Beckmann QAP is one distance matrix times a flow for each edge. Pass this as an
    MRF's `pairwise`; it indexes like the array that it stands for.

    >>> mrf_recon.MRF(unary, edges, mrf_recon.ScaledTables(distances, flows), counts=[1] * n)
    """

    ndim = 3

    def __init__(self, base: ArrayLike, scales: ArrayLike) -> None:
        self.base = as_costs(base, "base").astype(np.float64)
        self.scales = as_costs(scales, "scales").astype(np.float64)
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

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def as_costs(values: object, name: str) -> np.ndarray:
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


def as_integers(values: object, name: str) -> np.ndarray:
    array = as_costs(values, name)
    if (array != np.rint(array)).any() or (np.abs(array) > 2**53).any():
        raise InputError(f"{name} must be whole numbers")
    return array.astype(np.int64)


def _padded(
    parts: Sequence[ArrayLike], name: str, shape: tuple[int, ...], fill: float
) -> np.ndarray:
    limits.check_memory(name, 8.0 * len(parts) * np.prod(shape, dtype=float))
    padded = np.full((len(parts), *shape), fill)
    for k, part in enumerate(parts):
        values = as_costs(part, name)
        if values.ndim != len(shape) or np.greater(values.shape, shape).any():
            raise InputError(f"{name}[{k}] has shape {values.shape}, which does not fit {shape}")
        padded[k][tuple(slice(size) for size in values.shape)] = values
    return padded


def as_unary(unary: object) -> tuple[np.ndarray, np.ndarray]:
    rows = unary if isinstance(unary, list | tuple) else []
    sizes = np.array([as_costs(row, "unary").size for row in rows])
    if len(set(sizes)) > 1:
        array = _padded(rows, "unary", (int(sizes.max()),), np.inf)
    else:
        array = as_costs(unary, "unary")
        if array.ndim != 2 or not array.size:
            raise InputError(f"unary must have shape (sites, labels), not {array.shape}")
        sizes = np.full(len(array), array.shape[1])
    if not sizes.all():
        raise InputError(f"site {sizes.argmin()} has no labels")
    return array, sizes


def as_lattice(lattice: ArrayLike, sites: int) -> tuple[int, int]:
    shape = as_integers(lattice, "lattice")
    if shape.shape != (2,) or shape.min() < 1 or shape.prod() != sites:
        raise InputError(f"lattice must be (rows, cols) with {sites} sites in all, not {lattice!r}")
    return int(shape[0]), int(shape[1])


def as_edges(edges: object, sites: int) -> np.ndarray:
    array = as_integers(edges, "edges")
    if not array.size:
        return array.reshape(0, 2)
    if array.ndim != 2 or array.shape[1] != 2:
        raise InputError(f"edges must have shape (E, 2), not {array.shape}")
    if (e := first(((array < 0) | (array >= sites)).any(axis=1))) is not None:
        raise InputError(f"edge {e}, {array[e].tolist()}, is out of range for {sites} sites")
    if (e := first(array[:, 0] == array[:, 1])) is not None:
        raise InputError(f"edge {e} joins site {array[e, 0]} to itself; put that cost in unary")
    return array


def as_pairwise(pairwise: object, size: int) -> tuple[np.ndarray | ScaledTables, np.ndarray]:
    """The padded tables, and the (T, 2) shapes they came in."""
    if (
        isinstance(pairwise, list | tuple)
        and len(pairwise)
        and as_costs(pairwise[0], "pairwise").ndim == 2
    ):
        padded = _padded(pairwise, "pairwise", (size, size), 0.0)
        return padded, np.array([np.shape(table) for table in pairwise])
    tables = pairwise if isinstance(pairwise, ScaledTables) else as_costs(pairwise, "pairwise")
    if isinstance(tables, np.ndarray) and (tables.ndim == 2 or not tables.size):
        tables = tables[None] if tables.size else tables.reshape(0, size, size)
    if tables.shape[1:] != (size, size):
        raise InputError(f"pairwise must have shape (T, {size}, {size}), not {tables.shape}")
    return tables, np.full((len(tables), 2), size)


def as_table_index(table_index: object, tables: int, edges: int) -> np.ndarray:
    if table_index is None:
        if edges and tables not in (1, edges):
            raise InputError(f"{tables} tables for {edges} edges: give 1, {edges} or a table_index")
        return np.zeros(edges, np.int64) if tables == 1 else np.arange(edges)
    array = as_integers(table_index, "table_index")
    if array.shape != (edges,):
        raise InputError(f"table_index must have shape ({edges},), not {array.shape}")
    if edges and (array.min() < 0 or array.max() >= tables):
        raise InputError(f"table_index is out of range for {tables} tables")
    return array


def as_counts(counts: object, shape: tuple[int, ...], at_most: bool) -> np.ndarray:
    sites, size = shape
    array = as_integers(counts, "counts")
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
