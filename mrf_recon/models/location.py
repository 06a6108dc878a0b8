"""Location priors: where on the grid each word tends to be."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mrf_recon.errors import InputError
from mrf_recon.models.arrays import expect

RETRIEVED = 100


@dataclass(frozen=True, eq=False)
class LocationPriors:
    """Add-one counts of (word, site), normalised over sites, as (sites, L) costs."""

    counts: np.ndarray  # (K, sites), over the whole corpus
    grids: np.ndarray  # (images, sites), the words of the images that can be retrieved, if any

    def corpus_costs(self, words: np.ndarray) -> np.ndarray:
        """Costs from the whole corpus."""
        return _costs(self.counts[words].T)

    def retrieved_costs(self, hist: np.ndarray) -> np.ndarray:
        """Costs from the 100 images whose histograms are nearest."""
        words, grids = np.flatnonzero(hist), self.grids[self.nearest(hist, RETRIEVED)]
        present = hist[grids] > 0
        counts = np.zeros((grids.shape[1], len(words)))
        np.add.at(counts, (np.nonzero(present)[1], np.searchsorted(words, grids[present])), 1)
        return _costs(counts)

    def nearest(self, hist: np.ndarray, count: int) -> np.ndarray:
        """The images with the largest histogram intersection, which is the least L1 distance."""
        words = np.flatnonzero(hist)
        shared = self._histograms[words].tocoo()
        overlap = np.bincount(
            shared.col, np.minimum(shared.data, hist[words][shared.row]), len(self.grids)
        )
        return np.argsort(-overlap, kind="stable")[:count]

    @cached_property
    def _histograms(self) -> sparse.csr_array:
        images = np.arange(len(self.grids), dtype=np.int32).repeat(self.grids.shape[1])
        entries = np.ones(len(images), np.int16), (self.grids.ravel().astype(np.int32), images)
        return sparse.csr_array(entries, (len(self.counts), len(self.grids)))

    def check(self, n_words: int, sites: int) -> None:
        """Raise an `InputError` unless the arrays suit this vocabulary and grid."""
        expect("location counts", self.counts, n_words, sites)
        grids = self.grids
        if grids.shape[1:] != (sites,) or grids.dtype.kind != "u" or (grids >= n_words).any():
            raise InputError("the corpus grids do not fit the grid and the vocabulary")


def _costs(counts: np.ndarray) -> np.ndarray:
    smoothed = counts + 1.0
    return -np.log(smoothed / smoothed.sum(axis=0))
