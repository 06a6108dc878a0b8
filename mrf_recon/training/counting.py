"""The parts of a model that are plain counts over the corpus."""

import numpy as np
from scipy import sparse
from tqdm import tqdm

from mrf_recon.features.geometry import half_offsets, offset_pairs
from mrf_recon.training.stages import Arrays

_CHUNK = 8_000_000  # words read at once


def count_pairs(grids: np.ndarray, n_words: int, radius: int, quiet: bool) -> Arrays:
    """The arrays of a `CountAdjacency`, from (N, rows, cols) word grids."""
    flat, tables = grids.reshape(len(grids), -1), []
    step = 4 * _CHUNK // flat.shape[1]
    for offset in tqdm(half_offsets(radius), desc="potentials", unit="offset", disable=quiet):
        first, second = offset_pairs(grids.shape[1:], offset).T
        table = sparse.csr_array((n_words, n_words), dtype=np.uint32)
        for start in range(0, len(flat), step):
            chunk = flat[start : start + step].astype(np.min_scalar_type(n_words**2))
            pairs, counts = np.unique(
                chunk[:, first] * n_words + chunk[:, second], return_counts=True
            )
            places = tuple(part.astype(np.int32) for part in np.divmod(pairs, n_words))
            table += sparse.csr_array((counts.astype(np.uint32), places), table.shape)
        tables.append(table)
    totals = np.array([[table.sum(axis=axis) for table in tables] for axis in (1, 0)])
    matrix = sparse.hstack(tables, format="csr")
    return {
        "data": matrix.data,
        "indices": matrix.indices,
        "indptr": matrix.indptr,
        "totals": totals,
    }


def count_locations(words: np.ndarray, n_words: int, retrievable: int) -> Arrays:
    """The `counts` and `grids` of the location priors, from (images, views, rows, cols) words."""
    words = words.reshape(*words.shape[:2], -1)
    flat = words.reshape(-1, words.shape[2])
    sites = flat.shape[1]
    counts = np.zeros(n_words * sites, np.int64)
    for start in range(0, len(flat), _CHUNK // sites):
        cells = flat[start : start + _CHUNK // sites].astype(np.int64) * sites + np.arange(sites)
        counts += np.bincount(cells.ravel(), minlength=len(counts))
    # Whole images come first, and their mirror images if there is room for them all.
    views = 2 if 2 * len(words) <= retrievable else 1
    chosen = np.linspace(0, len(words) - 1, min(retrievable, len(words))).astype(int)
    return {
        "counts": counts.reshape(n_words, sites).astype(np.min_scalar_type(counts.max())),
        "grids": words[chosen, :views].transpose(1, 0, 2).reshape(-1, sites),
    }
