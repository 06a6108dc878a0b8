"""The parts of a model that are plain counts over the corpus.

A count that only one photo adds to is a piece of that photo's word grid, and the pieces fit
together in one way. So a model keeps only the counts that several photos share.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from tqdm import tqdm

from mrf_recon.errors import InputError
from mrf_recon.features.geometry import half_offsets, offset_pairs
from mrf_recon.training.stages import Arrays

SHARED_BY = 3  # photos that must add to a count; of two, each could subtract itself
FEWEST_PHOTOS = 8  # of fewer, even the mean image is much like one of them
_CHUNK = 8_000_000  # words read at once


def count_pairs(grids: np.ndarray, n_words: int, radius: int, quiet: bool) -> Arrays:
    """The arrays of a `CountAdjacency` with every count, from (N, rows, cols) word grids."""
    return count_shared_pairs(grids[:, None], n_words, radius, 1, quiet)


def count_shared_pairs(
    words: np.ndarray, n_words: int, radius: int, shared_by: int, quiet: bool
) -> Arrays:
    """The arrays of a `CountAdjacency`, from (images, views, rows, cols) words.

    A pair that fewer than `shared_by` different photos have is counted as never seen.
    """
    tables = []
    for offset in tqdm(half_offsets(radius), desc="potentials", unit="offset", disable=quiet):
        first, second = offset_pairs(words.shape[2:], offset).T
        pairs = ((chunk[..., first], chunk[..., second], new) for chunk, new in _chunks(words))
        tables.append(_shared_counts(pairs, (n_words, n_words), shared_by))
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
    sites = words.shape[2] * words.shape[3]
    shared_by = photos_per_count(words, retrievable)
    placed = ((chunk, np.arange(sites), new) for chunk, new in _chunks(words))
    counts = _shared_counts(placed, (n_words, sites), shared_by).toarray()
    # Whole images come first, and their mirror images if there is room for them all.
    views = 2 if 2 * len(words) <= retrievable else 1
    chosen = np.linspace(0, len(words) - 1, min(retrievable, len(words))).astype(int)
    return {
        "counts": counts.astype(np.min_scalar_type(counts.max())),
        "grids": words[chosen, :views].swapaxes(0, 1).reshape(-1, sites),
    }


def photos_per_count(words: np.ndarray, retrievable: int) -> int:
    """How many photos must share a count. A model that stores all their grids may keep any."""
    return 1 if retrievable >= len(words) else SHARED_BY


def refuse_few_photos(words: np.ndarray, retrievable: int) -> None:
    """Refuse so few photos that any model is a likeness, unless their grids are stored anyway."""
    photos = int(_is_new(words).sum())
    if photos < FEWEST_PHOTOS and retrievable < len(words):
        raise InputError(
            f"a model needs {FEWEST_PHOTOS} different photos, not {photos}, or it could redraw "
            f"them; if it may hold its photos, set retrievable = {len(words)} in the recipe"
        )


def _is_new(words: np.ndarray) -> np.ndarray:
    """(images,): false for each image whose word grid an earlier one has too."""
    firsts = np.unique(words[:, 0].reshape(len(words), -1), axis=0, return_index=True)[1]
    return np.isin(np.arange(len(words)), firsts)


def _chunks(words: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A few images at a time: their (images, views, sites) words, and `_is_new` of each."""
    is_new = _is_new(words)
    step = max(_CHUNK // words[0].size, 1)
    for start in range(0, len(words), step):
        chunk = words[start : start + step]
        yield chunk.reshape(*chunk.shape[:2], -1), is_new[start : start + step]


def _shared_counts(
    chunks: Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]],
    shape: tuple[int, int],
    shared_by: int,
) -> sparse.csr_array:
    """How often each (row, column) occurs, or 0 if in fewer than `shared_by` different photos.

    A chunk is the rows and the columns, with an image along the first axis, and `_is_new`.
    """
    counts = sparse.csr_array(shape, dtype=np.uint32)
    photos = sparse.csr_array(shape, dtype=np.uint32)
    dtype = np.min_scalar_type(shape[0] * shape[1])
    for rows, columns, is_new in chunks:
        cells = (rows.astype(dtype) * shape[1] + columns.astype(dtype)).reshape(len(rows), -1)
        counts += _table(cells, shape)
        if shared_by > 1:
            ordered = np.sort(cells[is_new], axis=1)
            is_first = np.ones(ordered.shape, bool)
            is_first[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
            photos += _table(ordered[is_first], shape)
    return counts if shared_by == 1 else sparse.csr_array(counts.multiply(photos >= shared_by))


def _table(cells: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """How often each flat index occurs."""
    distinct, counts = np.unique(cells, return_counts=True)
    places = tuple(part.astype(np.int32) for part in np.divmod(distinct, shape[1]))
    return sparse.csr_array((counts.astype(np.uint32), places), shape)
