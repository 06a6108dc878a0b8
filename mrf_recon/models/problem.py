"""A bag's MRF, which knows the words that its labels stand for."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from mrf_recon._utils import limits
from mrf_recon._utils.threads import one_blas_thread
from mrf_recon.errors import InputError
from mrf_recon.features.bag import Bag
from mrf_recon.features.geometry import half_offsets, offset_pairs, radius_of
from mrf_recon.inference.mrf import MRF
from mrf_recon.models.parts import PairwiseTerm, Term, UnaryTerm


class Problem(MRF):
    """An `MRF` on a lattice. Label k is the k-th smallest word id present.

    With a pyramid, a label is a word in one cell of the finest level, and is forbidden outside
    that cell. Labels then go cell by cell.

    Attributes
    ----------
    bag : the counts and their sites.
    words, cells : (L,) the word and the cell of each label.
    """

    lattice: tuple[int, int]

    def __init__(self, bag: Bag, terms: Iterable[tuple[Term, float]]) -> None:
        self.bag, (self.cells, self.words) = bag, np.nonzero(bag.counts)
        size, shape = len(self.words), bag.geometry.shape
        unary = np.zeros((bag.geometry.sites, len(bag.words)))
        tables: dict[tuple[int, int], np.ndarray] = {}
        limits.check_memory("the tables", 96.0 * size**2)
        with one_blas_thread():
            for term, weight in terms:
                if isinstance(term, UnaryTerm):
                    unary += weight * term.unary(bag)
                if isinstance(term, PairwiseTerm):
                    own = term.pairwise(self.words) * np.float32(weight)
                    for offset, table in zip(half_offsets(radius_of(len(own))), own, strict=True):
                        tables[offset] = tables[offset] + table if offset in tables else table
        unary = unary[:, np.searchsorted(bag.words, self.words)]
        unary[bag.cell_of_site[:, None] != self.cells] = np.inf
        edges, table_index = _edges(shape, tuple(tables))
        counts = bag.counts[self.cells, self.words]
        stack = np.reshape(list(tables.values()), (-1, size, size))
        super().__init__(unary, edges, stack, table_index, counts, lattice=shape)

    def grid(self, labels: ArrayLike) -> np.ndarray:
        """The (rows, cols) word ids of a labelling."""
        return self.words[self.check_labels(labels)].reshape(self.lattice)

    def labels(self, grid: ArrayLike) -> np.ndarray:
        """The labelling of a grid of word ids that holds exactly the bag's words."""
        size, words = self.bag.counts.shape[1], np.ravel(grid)
        keys = self.cells * size + self.words
        if len(words) == self.n_sites:
            wanted = self.bag.cell_of_site * size + words
            if np.array_equal(np.sort(wanted), keys.repeat(self.bag.counts.ravel()[keys])):
                return np.searchsorted(keys, wanted)
        raise InputError("the grid must hold exactly the words that the histogram counts")


@lru_cache(maxsize=8)
def _edges(
    shape: tuple[int, int], offsets: tuple[tuple[int, int], ...]
) -> tuple[np.ndarray, np.ndarray]:
    pairs = [offset_pairs(shape, offset) for offset in offsets]
    index = np.repeat(np.arange(len(pairs)), [len(part) for part in pairs])
    return np.concatenate([np.empty((0, 2), np.int64), *pairs]), index
