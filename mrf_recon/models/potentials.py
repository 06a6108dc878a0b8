"""Adjacency costs: for the words of one histogram, a table for each offset."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np
from scipy import sparse

from mrf_recon.features.geometry import half_offsets
from mrf_recon.models.arrays import expect

ALL = slice(None)


class Potentials(Protocol):
    """What a model needs from either kind."""

    kind: ClassVar[str]

    @property
    def radius(self) -> int:
        """Sites this many rows and columns apart, or fewer, are neighbours."""

    def tables(self, words: np.ndarray, which: list[int] | slice = ALL) -> np.ndarray:
        """(offsets, L, L): the cost of word a with word b at `half_offsets(radius)[which]`."""

    def site_costs(self, words: np.ndarray) -> np.ndarray | float:
        """(sites, L) unary costs that were fitted together with the tables."""

    def check(self, n_words: int, sites: int) -> None:
        """Raise an `InputError` unless the arrays suit this vocabulary and grid."""


def _radius(offsets: int) -> int:
    return (round((2 * offsets + 1) ** 0.5) - 1) // 2


@dataclass(frozen=True, eq=False)
class FactoredPotentials:
    """P_d(a, b) = −e_aᵀ W_d e_b and U_i(a) = −p_iᵀ e_a."""

    kind: ClassVar[str] = "factored"
    embedding: np.ndarray  # e: (K, rank)
    couplings: np.ndarray  # W: (offsets, rank, rank)
    sites: np.ndarray  # p: (sites, rank)

    @property
    def radius(self) -> int:
        return _radius(len(self.couplings))

    @cached_property
    def _couplings(self) -> np.ndarray:
        return self.couplings.astype(np.float32)

    def tables(self, words: np.ndarray, which: list[int] | slice = ALL) -> np.ndarray:
        vectors = self.embedding[words].astype(np.float32)
        return -vectors @ self._couplings[which] @ vectors.T

    def site_costs(self, words: np.ndarray) -> np.ndarray:
        return -self.sites.astype(np.float32) @ self.embedding[words].astype(np.float32).T

    def check(self, n_words: int, sites: int) -> None:
        _, rank = expect("embedding", self.embedding, n_words, None)
        expect("couplings", self.couplings, len(half_offsets(self.radius)), rank, rank)
        expect("site vectors", self.sites, sites, rank)


@dataclass(frozen=True, eq=False)
class CountPotentials:
    """Kato and Harada's costs: −log of add-one co-occurrence counts, over both orders of a pair.

    Each order is normalised over its second word, and divided by the number of neighbours, so that
    a weight of λ gives the paper's λ/48. The counts are a CSR matrix whose row a, column
    d × K + b is how often word b stood at offset d from word a.
    """

    kind: ClassVar[str] = "counts"
    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    totals: np.ndarray  # (2, offsets, K): pairs with each word first, and second

    @property
    def radius(self) -> int:
        return _radius(self.totals.shape[1])

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        _, offsets, size = self.totals.shape
        return sparse.csr_array((self.data, self.indices, self.indptr), (size, offsets * size))

    def tables(self, words: np.ndarray, which: list[int] | slice = ALL) -> np.ndarray:
        _, offsets, size = self.totals.shape
        columns = (size * np.arange(offsets)[which, None] + words).ravel()
        counts = self._matrix[words][:, columns].toarray().reshape(len(words), -1, len(words))
        first, second = np.log(self.totals[:, which][:, :, words] + float(size))
        both = first[:, :, None] + second[:, None] - 2 * np.log(counts.transpose(1, 0, 2) + 1.0)
        return (both / (2 * offsets)).astype(np.float32)

    def site_costs(self, words: np.ndarray) -> float:
        return 0.0

    def check(self, n_words: int, sites: int) -> None:
        expect("pair totals", self.totals, 2, None, n_words)
        expect("pair totals", self.totals, 2, len(half_offsets(self.radius)), n_words)
        self._matrix.check_format(full_check=True)
