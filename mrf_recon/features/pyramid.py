"""Spatial pyramids: histograms of the cells of ever finer divisions of the image, end to end."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from mrf_recon.errors import InputError
from mrf_recon.features.counts import as_vector, to_counts
from mrf_recon.features.geometry import Geometry

Levels = Sequence[int] | None


class Pyramid:
    """Level m cuts the image into m × m equal cells, numbered row by row. No levels means (1,).

    A site belongs to the cell that holds its window's centre; a centre on a boundary goes to the
    cell below or to the right.
    """

    def __init__(self, geometry: Geometry, n_words: int, levels: Levels = None) -> None:
        levels = (1,) if levels is None else levels
        if not (
            np.ndim(levels) == 1
            and len(levels)
            and all(isinstance(m, numbers.Integral) and m > 0 for m in levels)
        ):
            raise InputError(f"a pyramid lists cells a side, such as (1, 2, 4), not {levels!r}")
        if any(max(levels) % m for m in levels):
            raise InputError(f"each level of pyramid {tuple(levels)} must divide the finest")
        self.levels, self.n_words = tuple(int(m) for m in levels), n_words
        self.cells = [_cells(geometry, m) for m in self.levels]
        self.finest = self.cells[int(np.argmax(self.levels))]
        if len(np.unique(self.finest)) < max(self.levels) ** 2:
            raise InputError(f"level {max(self.levels)} has cells with no site; use fewer levels")
        self.length = n_words * sum(m * m for m in self.levels)

    def histogram(self, words: np.ndarray) -> np.ndarray:
        """The (length,) counts of a word grid."""
        return np.concatenate(
            [
                np.bincount(cells * self.n_words + words.ravel(), minlength=m * m * self.n_words)
                for m, cells in zip(self.levels, self.cells, strict=True)
            ]
        )

    def counts(self, hist: Any, weighting: str | None = None, idf: Any = None) -> np.ndarray:
        """(cells, K) whole counts of the finest level, from a histogram in any accepted form."""
        if self.length > self.n_words and getattr(hist, "shape", ()) == (
            self.length // self.n_words,
            self.n_words,
        ):
            hist = hist.reshape(1, -1) if sparse.issparse(hist) else np.ravel(hist)
        values = as_vector(hist, self.length).reshape(-1, self.n_words)
        totals = np.concatenate([np.bincount(cells) for cells in self.cells])
        counts = to_counts(values, totals, weighting, idf)
        first = sum(m * m for m in self.levels[: int(np.argmax(self.levels))])
        finest = counts[first : first + max(self.levels) ** 2]
        words = np.empty(len(self.finest), np.int64)
        cell, word = np.nonzero(finest)
        words[np.argsort(self.finest, kind="stable")] = word.repeat(finest[cell, word])
        soft = str(weighting).lower() == "soft"  # each cell was rounded on its own
        if not soft and not np.array_equal(self.histogram(words), counts.ravel()):
            raise InputError(
                "the pyramid's fine cells do not add up to its coarse ones; levels go in the "
                "order given, and cells row by row"
            )
        return finest


def _cells(geometry: Geometry, level: int) -> np.ndarray:
    rows = (geometry.centres(0) * level // geometry.height).astype(np.int64)
    cols = (geometry.centres(1) * level // geometry.width).astype(np.int64)
    return (rows[:, None] * level + cols).ravel()
