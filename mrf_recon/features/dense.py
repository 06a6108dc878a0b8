"""Any dense SIFT pipeline: photos of any size, any step, and several scales."""

import dataclasses
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mrf_recon.errors import InputError
from mrf_recon.features.bag import Bag, Layout, cells_of
from mrf_recon.features.coding import Cells, Form
from mrf_recon.features.conventions import Convention
from mrf_recon.features.geometry import Geometry
from mrf_recon.features.images import ImageLike, load_grey
from mrf_recon.features.lost_words import restored
from mrf_recon.features.sampling import Sampling, Size
from mrf_recon.features.vocabulary import nearest_words
from mrf_recon.features.words import WordFeatures

USUAL_SIZE = 240, 320


def as_size(size: Sequence[int]) -> Size:
    """A checked height and width."""
    sides = list(size) if np.iterable(size) else []
    if len(sides) != 2 or not all(
        isinstance(n, numbers.Integral) and 8 <= n <= 1 << 15 for n in sides
    ):
        raise InputError(f"a size is (height, width), each 8 to 32,768 px, not {size!r}")
    return int(sides[0]), int(sides[1])


@dataclass(frozen=True, eq=False, kw_only=True)
class DenseFeatures(WordFeatures):
    """Someone else's features.

    Attributes
    ----------
    repeats : (K,) how much each word tends to repeat, to fill out a binary histogram.
    usual_size : a photo's size, when a vector does not show it.
    start_known : false if the first centre is a guess, which a vector's total may correct.
    bins_assumed : false once an example has shown at which angle the orientation bins start.
    """

    convention: Convention
    sampling: Sampling
    repeats: np.ndarray
    usual_size: Size = USUAL_SIZE
    start_known: bool = True
    bins_assumed: bool = True

    def __str__(self) -> str:
        return f"{len(self.vocabulary)} {self.convention.library} words, {self.sampling}"

    @property
    def geometry(self) -> Geometry:
        """The lattice that the model's location terms were learned on."""
        return Geometry()

    def amended(self, form: Form) -> "DenseFeatures":
        """These features, stored as the caller says, and for a photo of the size given."""
        sampling = self.sampling
        if (size := form.get("size")) is not None:
            if sampling.size not in (None, as_size(size)):
                raise InputError(f"this model's photos are all resized to {sampling.size}")
            sampling = dataclasses.replace(sampling, size=sampling.resized(as_size(size)))
        coding = self.coding.amended(form, len(self.vocabulary))
        return dataclasses.replace(self, sampling=sampling, coding=coding)

    def prepare(self, image: ImageLike) -> np.ndarray:
        """The image as the descriptor sees it: (H, W) uint8 grey."""
        return self.sampling.prepare(load_grey(image))

    def layout(self, size: Size | None = None) -> Layout:
        """The sites of a photo of this size."""
        size = self.sampling.resized(size or self.usual_size)
        return self.sampling.layout(size, self.coding.pyramid.finest)

    def words(self, image: ImageLike) -> np.ndarray:
        """The words of the image's typical windows at the sites of its `layout`."""
        grey = self.prepare(image)
        layout = self.layout(grey.shape)
        found = self._describe(grey, layout.ys, layout.xs, layout.window)
        return nearest_words(found, self.vocabulary).reshape(layout.geometry.shape)

    def encode(self, image: ImageLike) -> np.ndarray:
        """The image's stored vector, but for any norm and weights of levels."""
        grey = self.prepare(image)
        ys, xs = map(self.sampling.centres, grey.shape)
        scales = [self.assign(self._describe(grey, ys, xs, w)) for w in self.sampling.windows]
        words, weights = (
            None if part[0] is None else np.hstack(part) for part in zip(*scales, strict=True)
        )
        return self.pool(np.asarray(words), weights, (ys, xs), grey.shape)

    def bags(self, hist: ArrayLike) -> list[Bag]:
        """The bags that a stored vector may stand for.

        There are several if the order of its cells is open, or if it does not show whether the
        photo is tall or wide.
        """
        vector = self.coding.vector(hist, len(self.vocabulary))
        return [bag for cells in self.coding.readings(vector) for bag in self._bags(cells)]

    def _describe(
        self, grey: np.ndarray, ys: np.ndarray, xs: np.ndarray, window: float
    ) -> np.ndarray:
        found = self.sampling.describe(grey, self.convention.library, ys, xs, window)
        return self.convention.stored(found)

    def _bags(self, cells: Cells) -> list[Bag]:
        """The bag; and if the photo's aspect is a guess, the same for its transpose."""
        bag = self._bag(cells)
        (height, width), level = bag.layout.size, bag.layout.level
        # Only whole totals of a pyramid's rows and columns of cells show the aspect.
        shown = min(level) > 1 and self.coding.weighting not in ("soft", "binary")
        if (
            self.sampling.size
            or shown
            or height == width
            or not self.sampling.total((width, height))
        ):
            return [bag]
        turned = self.sampling.layout((width, height), level)
        if not (turned.cell_sizes.all() and bag.layout.cell_sizes.all()):
            return [bag]
        return [bag, Bag.of_shares(bag.shares, turned, bag.estimated)]

    def _bag(self, cells: Cells) -> Bag:
        counts = self._counts(cells)
        values = cells.values if counts is None else counts.astype(np.float64)
        if not values.any():
            raise InputError("the histogram is empty: every value of its finest level is 0")
        if cells.lost is not None:
            return self._with_lost(values, cells.lost, counts is not None)
        binary = self.coding.weighting == "binary" or (counts is not None and counts.max() == 1)
        if counts is not None and not binary and cells.one_factor():
            _refuse_scattered(counts.sum(axis=1).reshape(self.coding.pyramid.finest))
        layout = self._layout(None if counts is None or binary else counts.sum(axis=1))
        if binary:
            present = np.sign(values)
            words = self.sampling.total(layout.size) * layout.cell_sizes / layout.geometry.sites
            spare = np.maximum(words - present.sum(axis=1), 0)[:, None]
            odds = present * self.repeats
            values = present + spare * odds / np.maximum(odds.sum(axis=1, keepdims=True), 1e-9)
        return self._filled(values, layout)

    def _with_lost(self, values: np.ndarray, lost: np.ndarray, whole: bool) -> Bag:
        """The bag of values that lack the words whose idf is 0."""
        sampling, level = self.sampling, self.coding.pyramid.finest
        totals = values.sum(axis=1)
        if whole and min(level) > 1 and np.linalg.matrix_rank(totals.reshape(level)) == 1:
            return self._filled(values, self._layout(totals))  # a full grid, so none was there
        filled, share = restored(values, lost, self.vocabulary, None)
        # An estimated total is not whole, or its factors would pass for the photo's sides.
        layout = self._layout(filled.sum(axis=1) + 1e-3 if whole else None)
        if whole and sampling.size:
            ys, xs = map(sampling.centres, layout.size)
            points = np.bincount(cells_of(ys, xs, layout.size, level), minlength=len(totals))
            filled, share = restored(values, lost, self.vocabulary, points * len(sampling.windows))
        return self._filled(filled, layout, share)

    def _filled(self, values: np.ndarray, layout: Layout, estimated: float = 0.0) -> Bag:
        # Some pipelines drop flat windows, which can leave a cell with no word.
        values = values.copy()
        values[~values.any(axis=1), self.repeats.argmax()] = 1
        return Bag.of_shares(values, layout, estimated)

    def _counts(self, cells: Cells) -> np.ndarray | None:
        """Whole counts, or None if the values are to be taken as they are."""
        if self.coding.weighting in ("soft", "binary") or not cells.values.any():
            return None
        counts = cells.counts()
        if counts is not None or self.coding.weighting is not None:
            return counts
        counts = cells.squared().counts()
        # Values rounded to a few decimals have a unit of their own, so they don't get this far.
        if (
            counts is None
            and cells.slack[cells.values > 0].min() < cells.values[cells.values > 0].min() / 8
        ):
            raise InputError(
                "the histogram fits no whole counts, nor their square roots: give weighting "
                "'tfidf' with the idf, or 'soft' to take the values as they are"
            )
        return counts

    def _layout(self, totals: np.ndarray | None) -> Layout:
        sampling, level = self.sampling, self.coding.pyramid.finest
        if totals is None or (sampling.size and self.start_known):
            return self.layout()
        if sampling.size:
            fixed = sampling.size
            half = sampling.window / 2
            margins = (0.0, 1.0), (half, half), (sampling.step, sampling.step + 1)
            options = [sampling]
            options += [
                dataclasses.replace(sampling, start=a, stop=b)
                for a, b in margins
                if a + b <= min(fixed)
            ]
            best = min(options, key=lambda other: abs(other.total(fixed) - totals.sum()))
            return best.layout(fixed, level)
        size = sampling.guess_size(totals, level)
        # A common factor, or a level's weight, can put the total far out.
        return sampling.layout(size, level) if 40 <= max(size) <= 8192 else self.layout()


def _refuse_scattered(totals: np.ndarray) -> None:
    """On a grid, a cell's total is its rows times its columns."""
    rows, cols = totals.sum(axis=1), totals.sum(axis=0)
    apart = np.abs(totals - np.outer(rows, cols) / totals.sum()).sum() / totals.sum()
    if totals.sum() > 2 * totals.size and (
        apart > 0.07 + 8 / totals.sum() or any(s.max() > 3 * s.min() + len(s) for s in (rows, cols))
    ):
        raise InputError(
            f"the pyramid's cells hold from {totals.min()} to {totals.max()} of its {totals.sum()} "
            "words, which no grid gives: for detected keypoints use 'train --features'; if only "
            "flat windows were dropped, weighting 'soft' takes the vector as it is"
        )
