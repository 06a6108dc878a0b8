"""Checked counts, with the sites that they must fill."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mrf_recon.features.geometry import Geometry


@dataclass(frozen=True, eq=False)
class Bag:
    """The words of each pyramid cell. Without a pyramid there is one cell.

    Attributes
    ----------
    counts : (cells, K) how many of a cell's sites each word fills.
    geometry : the lattice.
    cell_of_site : (sites,) row by row.
    """

    counts: np.ndarray
    geometry: Geometry
    cell_of_site: np.ndarray

    @cached_property
    def hist(self) -> np.ndarray:
        """The (K,) counts of all cells together."""
        return self.counts.sum(axis=0)

    @cached_property
    def words(self) -> np.ndarray:
        """The ids of the words present, in order."""
        return np.flatnonzero(self.hist)
