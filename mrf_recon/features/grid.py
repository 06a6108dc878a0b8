"""The paper's features: every photo resized to one size, and one word at each site."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mrf_recon._utils.validation import expect, first
from mrf_recon.errors import InputError
from mrf_recon.features.bag import Bag, Layout
from mrf_recon.features.coding import Cells, Form
from mrf_recon.features.conventions import Convention
from mrf_recon.features.counts import counts_with_total
from mrf_recon.features.descriptors import SIFT, Descriptor
from mrf_recon.features.geometry import Geometry
from mrf_recon.features.images import ImageLike, load_grey, resize
from mrf_recon.features.lost_words import restored
from mrf_recon.features.sampling import Sampling
from mrf_recon.features.vocabulary import nearest_words
from mrf_recon.features.words import WordFeatures


@dataclass(frozen=True, eq=False, kw_only=True)
class GridFeatures(WordFeatures):
    """The features that a model was trained on."""

    descriptor: Descriptor

    def __str__(self) -> str:
        rows, cols = self.geometry.shape
        return f"{len(self.vocabulary)} {self.descriptor.convention} words, {rows}×{cols} sites"

    @property
    def geometry(self) -> Geometry:
        """Image size, window, step and the lattice that follows from them."""
        return self.descriptor.geometry

    @property
    def convention(self) -> Convention | None:
        """How the descriptor is stored, if it is SIFT."""
        return SIFT.get(self.descriptor.convention)

    @property
    def sampling(self) -> Sampling:
        """The grid, as one of the samplings that a dense pipeline may have."""
        geometry, margin = self.geometry, self.geometry.window / 2
        size = geometry.height, geometry.width
        return Sampling((geometry.window,), geometry.step, margin, margin, size=size)

    def amended(self, form: Form) -> "GridFeatures":
        """These features, stored as the caller says."""
        if form.get("size") is not None:
            raise InputError("this model resizes every photo to one size; for another, use 'adapt'")
        coding = self.coding.amended(form, len(self.vocabulary))
        if not Layout.of(self.geometry, coding.pyramid.finest).cell_sizes.all():
            raise InputError(f"pyramid {coding.pyramid} has cells with no site; use fewer levels")
        return dataclasses.replace(self, coding=coding)

    def prepare(self, image: ImageLike) -> np.ndarray:
        """The image as the descriptor sees it: (H, W) uint8 grey."""
        return resize(load_grey(image), self.geometry.height, self.geometry.width)

    def layout(self, size: tuple[int, int] | None = None) -> Layout:
        """The sites, which are the same for a photo of any size."""
        return Layout.of(self.geometry, self.coding.pyramid.finest)

    def words(self, image: ImageLike) -> np.ndarray:
        """The image's true (rows, cols) grid of word ids."""
        return nearest_words(self._describe(image), self.vocabulary).reshape(self.geometry.shape)

    def encode(self, image: ImageLike) -> np.ndarray:
        """The image's stored vector."""
        layout = self.layout()
        return self.pool(*self.assign(self._describe(image)), (layout.ys, layout.xs), layout.size)

    def bags(self, hist: ArrayLike) -> list[Bag]:
        """The bags that a stored vector may stand for: one, or two if the cells' order is open."""
        vector, layout = self.coding.vector(hist, len(self.vocabulary)), self.layout()
        found, faults = [], []
        for cells in self.coding.readings(vector):
            try:
                found.append(self._bag(cells, layout, vector.dtype.kind == "f"))
            except InputError as error:
                faults.append(error)
        if not found:
            raise faults[0]
        return found

    def _describe(self, image: ImageLike) -> np.ndarray:
        vectors = self.descriptor(self.prepare(image))
        expect("descriptor", vectors, None, self.vocabulary.shape[1])
        return vectors

    def _bag(self, cells: Cells, layout: Layout, floats: bool) -> Bag:
        values, sizes, weighting = cells.values, layout.cell_sizes, self.coding.weighting
        if (bag := self._with_lost(cells, layout)) is not None:
            return bag
        if (cell := first(~values.any(axis=1))) is not None:
            raise InputError(f"cell {cell} of the pyramid is empty; {self._remedy(None)}")
        if weighting in ("soft", "binary"):
            return Bag.of_shares(np.sign(values) if weighting == "binary" else values, layout)
        sums = values.sum(axis=1)
        # A pyramid's levels may have whole weights, and a lone 1.0 is a flat image, normalised.
        fits = not (sums % sizes if len(values) > 1 else sums - sizes).any()
        whole = weighting is None and (values == np.rint(values)).all()
        if whole and not fits and not (floats and (sums == 1).all()):
            raise self._other_total(values)
        rows = list(map(counts_with_total, values, cells.slack, sizes))
        if all(row is not None for row in rows):
            return Bag(np.array(rows), layout)
        if (counts := cells.counts()) is not None:
            raise self._other_total(counts)
        if weighting is None and (counts := cells.squared().counts()) is not None:
            if counts.sum() == sizes.sum():
                raise InputError("the histogram holds roots of counts; give weighting 'sqrt'")
            raise self._other_total(counts)
        causes = {
            None: "if it is tf-idf or soft-assigned, give weighting 'tfidf' with the idf, or "
            "'soft'; if it was saved with under six digits, 'soft' takes it as it is",
            "sqrt": "it may not be square-rooted",
            "tfidf": "the idf may be another one",
        }
        raise InputError(f"the histogram fits no whole counts: {causes[weighting]}")

    def _with_lost(self, cells: Cells, layout: Layout) -> Bag | None:
        """The bag, if words whose idf is 0 must fill some of the sites."""
        if cells.lost is None or not cells.values.any() or (counts := cells.counts()) is None:
            return None
        # A flat image, or cells that are each normalised, fill their sites as multiples.
        totals, sizes = counts.sum(axis=1), layout.cell_sizes
        multiples = totals.all() and not (sizes % totals).any()
        if multiples and (len(counts) > 1 or totals[0] == 1):
            return None
        filled, share = restored(counts, cells.lost, self.vocabulary, sizes)
        return (
            Bag.of_shares(filled, layout, share) if np.allclose(filled.sum(axis=1), sizes) else None
        )

    def _other_total(self, counts: np.ndarray) -> InputError:
        total, sites = int(counts.sum()), self.geometry.sites
        if total == sites:
            return InputError(
                f"the pyramid's cells hold {counts.sum(axis=1).astype(int).tolist()} words, but "
                "the "
                f"model's hold {self.layout().cell_sizes.tolist()}; {self._remedy(None)}"
            )
        return InputError(
            f"the histogram's counts sum to {total}, but the model expects {sites}, one word a "
            f"site; {self._remedy(counts)}"
        )

    def _remedy(self, counts: np.ndarray | None) -> str:
        binary = counts is not None and counts.max() == 1 and 1 < counts.sum() < self.geometry.sites
        other = "'adapt' with its window and step" if self.convention else "'train --features'"
        return "if it is binary, give weighting 'binary'; " * bool(binary) + (
            f"for another sampling, make a model with {other}"
        )
