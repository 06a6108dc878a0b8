"""Checked counts, with the sites that they must fill."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from mrf_recon.features.geometry import Geometry

Level = tuple[int, int]  # rows and columns of pyramid cells
DEFENDED = 0.5  # the `estimated` share of a bag that an attacker restored from a defence
_LONGEST = 512  # px; a lattice holds no more detail than that


def is_fine(level: Level) -> bool:
    """Whether a pyramid's cells are small enough to all but fix where each word belongs."""
    return min(level) > 2


def cells_of(ys: np.ndarray, xs: np.ndarray, size: tuple[int, int], level: Level) -> np.ndarray:
    """The cell of each point of a grid, row by row. A boundary belongs below or to the right."""
    rows, cols = (
        (at * n // side).astype(np.int64) for at, n, side in zip((ys, xs), level, size, strict=True)
    )
    return (rows[:, None] * level[1] + cols).ravel()


@dataclass(frozen=True, eq=False)
class Layout:
    """Where a lattice's sites lie in the photo, and how the pyramid divides them.

    Attributes
    ----------
    geometry : the lattice, as the renderers draw it.
    size : the photo's height and width. Like the rest, they are in the photo's own pixels.
    ys, xs : the centres of the rows and columns of sites.
    window : the side of a descriptor.
    level : the finest level of the pyramid.
    in_mirror : whether this is the mirror image of the layout that the pyramid was counted on.
    """

    geometry: Geometry
    size: tuple[int, int]
    ys: np.ndarray
    xs: np.ndarray
    window: float
    level: Level = (1, 1)
    in_mirror: bool = False

    @classmethod
    def of(cls, geometry: Geometry, level: Level = (1, 1)) -> "Layout":
        """The layout of a photo that was resized to this geometry."""
        size = geometry.height, geometry.width
        return cls(geometry, size, geometry.centres(0), geometry.centres(1), geometry.window, level)

    @cached_property
    def cell_of_site(self) -> np.ndarray:
        """(sites,) row by row."""
        # A pixel belongs to the cell that holds its left edge, which in a mirror is its right one.
        xs = self.xs + (1 - 1e-6) if self.in_mirror else self.xs
        return cells_of(self.ys, xs, self.size, self.level)

    @cached_property
    def cell_sizes(self) -> np.ndarray:
        """The number of sites in each cell."""
        return np.bincount(self.cell_of_site, minlength=self.level[0] * self.level[1])

    @property
    def picture_size(self) -> tuple[int, int]:
        """The photo's size, or less with the same aspect."""
        drawn = max(self.geometry.height, self.geometry.width, _LONGEST)
        scale = min(drawn / max(self.size), 1)
        return max(round(self.size[0] * scale), 1), max(round(self.size[1] * scale), 1)

    def mirrored(self) -> "Layout":
        """The layout of the photo's mirror image."""
        xs = self.size[1] - 1 - self.xs[::-1]
        return dataclasses.replace(self, xs=xs, in_mirror=not self.in_mirror)

    def frame(self, drawn: np.ndarray) -> np.ndarray:
        """The part of a renderer's picture that the photo covers, at `picture_size`."""
        own = Layout.of(self.geometry)
        if self.size == own.size and all(map(np.array_equal, (self.ys, self.xs), (own.ys, own.xs))):
            return drawn
        maps = []
        for axis, at in enumerate((self.ys, self.xs)):
            pixels = self.picture_size[axis]
            in_photo = (np.arange(pixels) + 0.5) * self.size[axis] / pixels - 0.5
            sites = (in_photo - at[0]) / (at[1] - at[0])
            maps.append((self.geometry.centres(axis)[0] + self.geometry.step * sites).astype("f4"))
        xs, ys = np.meshgrid(maps[1], maps[0])
        return cv2.remap(drawn, xs, ys, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


@dataclass(frozen=True, eq=False)
class Bag:
    """The words of each cell of the pyramid's finest level. Without a pyramid there is one cell.

    Attributes
    ----------
    counts : (cells, K) how many of a cell's sites each word fills. They are integers if the
        pipeline put one word on each site of this lattice, and otherwise fractions.
    layout : the sites.
    estimated : the share of the counts that the vector did not hold.
    """

    counts: np.ndarray
    layout: Layout
    estimated: float = 0.0

    @classmethod
    def of_grid(cls, words: np.ndarray, n_words: int, layout: Layout) -> "Bag":
        """The bag of a word grid."""
        cells = len(layout.cell_sizes)
        counts = np.bincount(layout.cell_of_site * n_words + words.ravel(), None, cells * n_words)
        return cls(counts.reshape(cells, n_words), layout)

    @classmethod
    def of_shares(cls, values: np.ndarray, layout: Layout, estimated: float = 0.0) -> "Bag":
        """The bag whose cells hold the words in proportion to these (cells, K) values."""
        counts = values * (layout.cell_sizes / values.sum(axis=1))[:, None]
        whole = np.rint(counts)
        counts = whole.astype(np.int64) if np.abs(counts - whole).max() < 1e-4 else counts
        return cls(counts, layout, estimated)

    @property
    def geometry(self) -> Geometry:
        """The lattice."""
        return self.layout.geometry

    @property
    def whole(self) -> bool:
        """Whether each site takes exactly one word."""
        return self.counts.dtype.kind == "i"

    @property
    def shares(self) -> np.ndarray:
        """(cells, K) each word's share of its cell."""
        return self.counts / np.maximum(self.counts.sum(axis=1, keepdims=True), 1e-9)

    @cached_property
    def hist(self) -> np.ndarray:
        """The (K,) counts of all cells together."""
        return self.counts.sum(axis=0)

    @cached_property
    def words(self) -> np.ndarray:
        """The ids of the words present, in order."""
        return np.flatnonzero(self.hist)
