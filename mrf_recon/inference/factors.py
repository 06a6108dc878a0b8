"""Build an MRF from cost tables over one or two variables, and take one apart into them."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from mrf_recon._utils import limits
from mrf_recon.errors import InputError
from mrf_recon.inference.mrf import MRF

Factor = tuple[tuple[int, ...], np.ndarray]  # its sites, and costs with one axis for each


def mrf_of_factors(sizes: Sequence[int], factors: Iterable[Factor]) -> MRF:
    """The sum of the factors. Equal tables are stored once."""
    limits.check_memory("the unary costs", 32.0 * len(sizes) * max(sizes))
    unary = [np.zeros(size) for size in sizes]
    edges, table_index = [], []
    tables: dict[tuple[tuple[int, ...], bytes], tuple[int, np.ndarray]] = {}
    for sites, costs in factors:
        if len(sites) == 2:
            edges.append(sites)
            table_index.append(
                tables.setdefault((costs.shape, costs.tobytes()), (len(tables), costs))[0]
            )
        else:
            unary[sites[0] if sites else 0] += costs  # a constant may go anywhere
    return MRF(unary, edges, [table for _, table in tables.values()], table_index)


def factors_of(mrf: MRF) -> Iterator[Factor]:
    """One factor a site and one an edge, without padding. The counts are not among them."""
    for site, size in enumerate(mrf.label_sizes):
        yield (site,), mrf.unary[site, :size].astype(np.float64)
    for (i, j), table in zip(mrf.edges.tolist(), mrf.table_index, strict=True):
        yield (
            (i, j),
            mrf.pairwise[table][: mrf.label_sizes[i], : mrf.label_sizes[j]].astype(np.float64),
        )


def merged_factors(mrf: MRF) -> dict[tuple[int, ...], np.ndarray]:
    """The factors by their sorted sites, for pgmpy, which would count equal ones once."""
    merged: dict[tuple[int, ...], np.ndarray] = {}
    for sites, costs in factors_of(mrf):
        ordered = tuple(sorted(sites))
        merged[ordered] = merged.get(ordered, 0) + (costs if ordered == sites else costs.T)
    return merged


def refuse_counts(mrf: MRF, drop_counts: bool, target: str) -> None:
    """Counts are left out only on request."""
    if mrf.counts is not None and not drop_counts:
        raise InputError(
            f"{target} can't hold this MRF's label counts; pass drop_counts=True to go without them"
        )
