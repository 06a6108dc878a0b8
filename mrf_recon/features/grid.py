"""The paper's features: every photo resized to one size, and one word at each site."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mrf_recon._utils.validation import expect
from mrf_recon.features.bag import Bag
from mrf_recon.features.descriptors import Descriptor
from mrf_recon.features.geometry import Geometry
from mrf_recon.features.images import ImageLike, load_grey, resize
from mrf_recon.features.pyramid import Levels, Pyramid
from mrf_recon.features.vocabulary import nearest_words


@dataclass(frozen=True, eq=False)
class GridFeatures:
    """`vocabulary` is the (K, D) centroids, in the descriptor's own scale."""

    descriptor: Descriptor
    vocabulary: np.ndarray

    @property
    def geometry(self) -> Geometry:
        """Image size, window, step and the lattice that follows from them."""
        return self.descriptor.geometry

    def prepare(self, image: ImageLike) -> np.ndarray:
        """The image as the descriptor sees it: (H, W) uint8 grey."""
        return resize(load_grey(image), self.geometry.height, self.geometry.width)

    def words(self, image: ImageLike) -> np.ndarray:
        """The image's true (rows, cols) grid of word ids."""
        vectors = self.descriptor(self.prepare(image))
        expect("descriptor", vectors, None, self.vocabulary.shape[1])
        return nearest_words(vectors, self.vocabulary).reshape(self.geometry.shape)

    def pyramid(self, levels: Levels = None) -> Pyramid:
        """The layout of histograms with these levels."""
        return Pyramid(self.geometry, len(self.vocabulary), levels)

    def bag(
        self, hist: Any, pyramid: Levels = None, weighting: str | None = None, idf: Any = None
    ) -> Bag:
        """The bag that a stored histogram stands for."""
        layout = self.pyramid(pyramid)
        return Bag(layout.counts(hist, weighting, idf), self.geometry, layout.finest)
