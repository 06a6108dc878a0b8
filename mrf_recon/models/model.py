"""Everything that training learns, and the steps that use it."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from mrf_recon import limits
from mrf_recon.errors import InputError
from mrf_recon.features.descriptors import Descriptor
from mrf_recon.features.geometry import Geometry, half_offsets, offset_pairs
from mrf_recon.features.images import ImageLike, load_grey, resize
from mrf_recon.features.pyramid import Levels, Pyramid
from mrf_recon.features.vocabulary import nearest_words
from mrf_recon.files import PathLike
from mrf_recon.inference.mrf import MRF
from mrf_recon.inference.solve import one_blas_thread
from mrf_recon.models.arrays import expect
from mrf_recon.models.location import LocationPriors
from mrf_recon.models.placer import Placer
from mrf_recon.models.potentials import Potentials
from mrf_recon.settings import from_mapping, require, unknown


class Renderer(Protocol):
    """What a model needs from a renderer."""

    def render(self, words: np.ndarray, geometry: Geometry) -> np.ndarray:
        """(rows, cols) words → an (H, W) picture, roughly in [0, 1]."""

    def check(self, n_words: int, geometry: Geometry) -> None:
        """Raise an `InputError` unless the arrays suit this vocabulary and geometry."""


@dataclass(frozen=True)
class Weights:
    """The weight of each term of the energy. The paper's are λ and, on one location, 1 − λ."""

    adjacency: float = 1.0
    fitted_location: float = 1.0
    corpus_location: float = 0.0
    retrieved_location: float = 0.0
    predicted_location: float = 0.0

    def __post_init__(self) -> None:
        require(self, -1e9, 1e9, *(weight.name for weight in dataclasses.fields(self)))


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A vocabulary, the costs of arranging its words, and renderers. See `load_model`, `train`.

    `vocabulary` is the (K, D) centroids in the descriptor's own scale, and `info` records how the
    model was trained.
    """

    descriptor: Descriptor
    vocabulary: np.ndarray
    potentials: Potentials
    priors: LocationPriors
    placer: Placer | None
    weights: Weights
    renderers: dict[str, Renderer]
    info: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.weights.predicted_location and self.placer is None:
            raise InputError("predicted_location has a weight, but the model has no placer")
        if self.weights.retrieved_location and not len(self.priors.grids):
            raise InputError("retrieved_location has a weight, but the model stores no images")

    def __repr__(self) -> str:
        rows, cols = self.geometry.shape
        return (
            f"Model({self.n_words} {self.descriptor.convention} words, {rows}×{cols} sites, "
            f"{self.potentials.kind} potentials, renderers {', '.join(self.renderers)})"
        )

    @property
    def geometry(self) -> Geometry:
        """Image size, window, step and the grid that follows from them."""
        return self.descriptor.geometry

    @property
    def n_words(self) -> int:
        """K, the length of a histogram."""
        return len(self.vocabulary)

    def with_weights(self, **weights: float) -> "Model":
        """This model with some `Weights` changed."""
        changed = from_mapping(Weights, dataclasses.asdict(self.weights) | weights, "weight")
        return dataclasses.replace(self, weights=changed)

    def prepare(self, image: ImageLike) -> np.ndarray:
        """The image as the descriptor sees it: (H, W) uint8 grey."""
        return resize(load_grey(image), self.geometry.height, self.geometry.width)

    def words(self, image: ImageLike) -> np.ndarray:
        """The image's true (rows, cols) grid of word ids."""
        vectors = self.descriptor(self.prepare(image))
        expect("descriptor", vectors, None, self.vocabulary.shape[1])
        return nearest_words(vectors, self.vocabulary).reshape(self.geometry.shape)

    def pyramid(self, levels: Levels = None) -> Pyramid:
        """The layout of this model's histograms with these levels."""
        return Pyramid(self.geometry, self.n_words, levels)

    def problem(
        self, hist: Any, *, pyramid: Levels = None, weighting: str | None = None, idf: Any = None
    ) -> MRF:
        """The MRF of a histogram. Label k is the k-th smallest word id present.

        With a pyramid, a label is a word in one cell of the finest level, and is forbidden outside
        that cell. Labels then go cell by cell.
        """
        layout = self.pyramid(pyramid)
        return self.problem_of_counts(layout.counts(hist, weighting, idf), layout.finest)

    def problem_of_counts(self, counts: np.ndarray, cell_of_site: np.ndarray) -> MRF:
        """`problem` for checked (cells, K) counts."""
        cells, words = np.nonzero(counts)
        edges, table_index = self._edges
        limits.check_memory(
            "the tables", 4.0 * len(half_offsets(self.potentials.radius)) * len(words) ** 2
        )
        hist = counts.sum(axis=0)
        with one_blas_thread():
            tables = self.potentials.tables(words) * np.float32(self.weights.adjacency)
            unary = self._location_costs(hist)[:, np.searchsorted(np.flatnonzero(hist), words)]
        unary[cell_of_site[:, None] != cells] = np.inf
        return MRF(unary, edges, tables, table_index, counts[cells, words])

    def renderer_name(self, renderer: str | None = None) -> str:
        """Check a renderer's name. None means "decoder", or "hoggles" if that is all there is."""
        if renderer is None:
            return "decoder" if "decoder" in self.renderers else "hoggles"
        if str(renderer).lower() not in self.renderers:
            raise unknown("renderer", renderer, self.renderers)
        return renderer.lower()

    def render(self, words: ArrayLike, renderer: str | None = None) -> np.ndarray:
        """Draw a (rows, cols) grid of word ids as (H, W) floats in [0, 1]."""
        chosen, grid = self.renderers[self.renderer_name(renderer)], np.asarray(words)
        expect("word grid", grid, *self.geometry.shape)
        if grid.min() < 0 or grid.max() >= self.n_words or (grid != np.rint(grid)).any():
            raise InputError(f"word ids must be whole numbers in 0..{self.n_words - 1}")
        with one_blas_thread():
            return np.clip(chosen.render(grid.astype(np.int64), self.geometry), 0, 1)

    def save(self, path: PathLike) -> None:
        """Write the model file, atomically."""
        from mrf_recon.models.store import save_model

        save_model(self, path)

    def _location_costs(self, hist: np.ndarray) -> np.ndarray:
        weights, words = self.weights, np.flatnonzero(hist)
        costs = weights.corpus_location * self.priors.corpus_costs(words)
        costs += weights.fitted_location * self.potentials.site_costs(words)
        if weights.retrieved_location:
            costs += weights.retrieved_location * self.priors.retrieved_costs(hist)
        if self.placer is not None:
            costs += weights.predicted_location * self.placer.costs(hist)
        return costs

    @cached_property
    def _edges(self) -> tuple[np.ndarray, np.ndarray]:
        offsets = half_offsets(self.potentials.radius)
        pairs = [offset_pairs(self.geometry.shape, offset) for offset in offsets]
        return np.concatenate(pairs), np.repeat(np.arange(len(pairs)), [len(p) for p in pairs])
