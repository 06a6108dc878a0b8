"""From a folder of images to a model, one resumable stage after another."""

import dataclasses
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from mrf_recon._utils import limits
from mrf_recon._utils.parallel import Workers
from mrf_recon.features.bag import Bag, Layout
from mrf_recon.features.descriptors import SIFT, Descriptor, Extractor
from mrf_recon.features.grid import GridFeatures
from mrf_recon.models.ceiling import ceiling
from mrf_recon.models.cohesion import BAGS, calibrate
from mrf_recon.models.model import Model
from mrf_recon.models.parts import Renderer, Term
from mrf_recon.models.terms.adjacency import CountAdjacency, FactoredAdjacency
from mrf_recon.models.terms.location import CorpusLocation, FittedLocation, RetrievedLocation
from mrf_recon.models.terms.placer import Placer
from mrf_recon.rendering.decoder import Decoder
from mrf_recon.rendering.hoggles import Hoggles
from mrf_recon.training.counting import count_locations, count_pairs
from mrf_recon.training.data.balance import folder_weights
from mrf_recon.training.data.corpus import Corpus, Encoder, map_images, store_corpus
from mrf_recon.training.data.grids import ReadyGrids
from mrf_recon.training.data.kmeans import learn_vocabulary, sample_descriptors
from mrf_recon.training.data.solver_grids import collect_solver_grids
from mrf_recon.training.data.views import Resizer
from mrf_recon.training.data.vocabulary_check import check_window, fit_vocabulary
from mrf_recon.training.dictionary import fit_hoggles
from mrf_recon.training.recipe import Recipe
from mrf_recon.training.stages import Arrays, Stages, fingerprint

_FIT_SAMPLE = 4000


class GridTraining:
    """The stages. Each key covers what the stage depends on, so nothing stale is resumed."""

    def __init__(
        self,
        recipe: Recipe,
        extractor: Extractor | None,
        stages: Stages,
        workers: Workers,
        quiet: bool,
        window_known: bool,
    ) -> None:
        self.recipe, self.stages, self.workers, self.quiet = recipe, stages, workers, quiet
        self.descriptor = Descriptor(recipe.descriptor, recipe.geometry, extractor)
        self.info: dict[str, Any] = {"recipe": dataclasses.asdict(recipe)}
        self.key, self.window_known = "", window_known

    def run(
        self, folder: Path, paths: list[Path], centroids: np.ndarray | None, grids: Path | None
    ) -> Model:
        recipe, coloured = self.recipe, bool(self.recipe.photo.max_steps)
        images = fingerprint(
            version("mrf_recon"),
            _listing(folder, paths),
            recipe.descriptor,
            recipe.geometry,
            recipe.seed,
        )
        if grids is not None and centroids is not None:
            ready = ReadyGrids(folder, paths, grids, recipe.geometry)
            vocabulary, paths = ready.orient(centroids), ready.images
            encoded = ready.encoded(coloured, self.workers, self.quiet)
            self.key = fingerprint(
                images, vocabulary, _listing(grids, ready.files), recipe.views.balanced, coloured
            )
        else:
            if self.descriptor.extractor is not None:  # a function is known by what it computes
                images = fingerprint(images, self._sample(paths, 256, quiet=True))
            vocabulary = self._vocabulary(paths, images, centroids)
            encoder = Encoder(self.descriptor, vocabulary, recipe.views, recipe.seed, coloured)
            encoded = map_images(encoder, paths, self.workers, "encoding", self.quiet)
            self.key = fingerprint(images, vocabulary, recipe.views, coloured)
        _check_size(recipe, len(vocabulary))
        weights = folder_weights(paths) if recipe.views.balanced else np.ones(len(paths))
        corpus = store_corpus(
            encoded, weights, recipe.geometry, len(vocabulary), self.stages, self.key
        )
        self.info |= {"images": len(corpus.words), "views": corpus.words.shape[1]}
        hoggles = self._stage(
            "hoggles",
            [recipe.hoggles],
            fit_hoggles,
            corpus,
            vocabulary,
            recipe.geometry,
            recipe.hoggles,
            recipe.seed,
        )
        located = count_locations(corpus.words, len(vocabulary), recipe.retrievable)
        terms: dict[str, Term] = {"corpus_location": CorpusLocation(located["counts"])}
        terms |= self._potentials(corpus, vocabulary)
        if recipe.retrievable:
            terms["retrieved_location"] = RetrievedLocation(located["grids"])
        terms |= self._placer(corpus, vocabulary)
        model = Model(
            GridFeatures(descriptor=self.descriptor, vocabulary=vocabulary),
            terms,
            {name: getattr(recipe.weights, name) for name in terms},
            {"hoggles": Hoggles(**hoggles)},
            self.info,
        )
        some = np.random.default_rng(0).permutation(len(corpus.words))[:BAGS]
        grids_seen, layout = corpus.words[some, 0].astype(np.int64), Layout.of(recipe.geometry)
        self.info["cohesion"] = calibrate(
            model, (Bag.of_grid(g, model.n_words, layout) for g in grids_seen)
        )
        learned = self._decoder(corpus, model)
        learned |= self._photo(corpus, learned.get("decoder"))
        model = dataclasses.replace(model, renderers=learned | model.renderers)
        self.info["ceiling"] = ceiling(model, zip(grids_seen, corpus.pixels[some, 0], strict=True))
        return model

    def _stage(
        self,
        name: str,
        depends: Sequence[object],
        function: Callable[..., Arrays],
        *arguments: object,
    ) -> Arrays:
        return self.stages.run(name, fingerprint(self.key, *depends), lambda: function(*arguments))

    def _sample(self, paths: list[Path], size: int, quiet: bool) -> np.ndarray:
        return sample_descriptors(
            paths, self.descriptor, size, self.recipe.seed, self.workers, quiet
        )

    def _vocabulary(
        self, paths: list[Path], images: str, centroids: np.ndarray | None
    ) -> np.ndarray:
        recipe = self.recipe.vocabulary
        if centroids is not None:
            sample = self._sample(paths, _FIT_SAMPLE, quiet=True)
            vocabulary, self.info["misfit"] = fit_vocabulary(
                centroids, sample, self.recipe.descriptor
            )
            if self.recipe.descriptor in SIFT and not self.window_known:
                few, resizer = paths[:: 1 + len(paths) // 60], Resizer(self.recipe.geometry)
                greys = [grey for _, grey in map_images(resizer, few, Workers(1), "", quiet=True)]
                check_window(vocabulary, greys, self.descriptor)
            del self.info["recipe"]["vocabulary"]
            return vocabulary
        _check_size(self.recipe, recipe.words)

        def learn() -> Arrays:
            sample = self._sample(paths, recipe.samples, self.quiet)
            return {"vocabulary": learn_vocabulary(sample, recipe, self.recipe.seed)}

        return self.stages.run("vocabulary", fingerprint(images, recipe), learn)["vocabulary"]

    def _potentials(self, corpus: Corpus, vocabulary: np.ndarray) -> dict[str, Term]:
        recipe, grids = self.recipe, corpus.words.reshape(-1, *self.recipe.geometry.shape)
        if recipe.potentials == "counts":
            arguments = grids, len(vocabulary), recipe.radius, self.quiet
            arrays = self._stage("counts", [recipe.radius], count_pairs, *arguments)
            return {"adjacency": CountAdjacency(**arrays)}
        from mrf_recon.training.networks.factored import fit_factored

        depends = [recipe.radius, recipe.factored]
        arrays = self._stage(
            "factored", depends, fit_factored, corpus, vocabulary, *depends, recipe.seed, self.quiet
        )
        return {
            "adjacency": FactoredAdjacency(arrays["embedding"], arrays["couplings"]),
            "fitted_location": FittedLocation(arrays["embedding"], arrays["sites"]),
        }

    def _placer(self, corpus: Corpus, vocabulary: np.ndarray) -> dict[str, Term]:
        recipe = self.recipe
        if not recipe.placer.max_steps:
            return {}
        from mrf_recon.training.networks.placer import fit_placer

        arguments = corpus, vocabulary, recipe.placer, recipe.seed, self.quiet
        arrays = self._stage("placer", [recipe.placer], fit_placer, *arguments)
        return {"predicted_location": Placer(**arrays)}

    def _decoder(self, corpus: Corpus, model: Model) -> dict[str, Renderer]:
        recipe = self.recipe
        if not recipe.decoder.max_steps:
            return {}
        from mrf_recon.training.networks.decoder import finish_decoder, fit_decoder

        shared, last = (model.vocabulary, recipe.geometry), (recipe.seed, self.quiet)
        state = self._stage(
            "decoder", [recipe.decoder], fit_decoder, corpus, *shared, recipe.decoder, *last
        )
        wrong = recipe.mistakes
        if not (wrong.grids and wrong.max_steps):
            return {
                "decoder": Decoder(**finish_decoder(state, corpus, None, *shared, wrong, *last))
            }
        # The weights are left out, so that retuning them does not retrain the decoder.
        solver = [recipe.potentials, recipe.radius, recipe.factored, recipe.placer]
        collect = model, corpus, wrong, recipe.seed, self.workers, self.quiet

        def finish() -> Arrays:
            found = self._stage(
                "mistakes", [*solver, wrong.grids, wrong.rounds], collect_solver_grids, *collect
            )
            return finish_decoder(state, corpus, found, *shared, wrong, *last)

        return {
            "decoder": Decoder(**self._stage("finish", [*solver, recipe.decoder, wrong], finish))
        }

    def _photo(self, corpus: Corpus, decoder: Renderer | None) -> dict[str, Renderer]:
        recipe = self.recipe
        if not (recipe.photo.max_steps and isinstance(decoder, Decoder)):
            return {}
        from mrf_recon.training.networks.photo import fit_photo, photo_of

        arguments = decoder, corpus, recipe.geometry, recipe.photo, recipe.seed, self.quiet
        arrays = self._stage("photo", [recipe.photo, decoder.kernels], fit_photo, *arguments)
        return {"photo": photo_of(decoder, arrays, recipe.photo.grain)}


def _listing(folder: Path, paths: list[Path]) -> list[tuple[str, int, int]]:
    states = ((path, path.stat() if path.exists() else path.lstat()) for path in paths)
    return [(path.relative_to(folder).as_posix(), s.st_size, s.st_mtime_ns) for path, s in states]


def _check_size(recipe: Recipe, n_words: int) -> None:
    """Refuse before encoding a run whose per-word arrays would not fit."""
    per_word = 8 * (recipe.geometry.sites + recipe.geometry.window**2 + recipe.hoggles.atoms)
    limits.check("the vocabulary", n_words, limits.VOCABULARY_WORDS, "words", n_words * per_word)
    limits.check_memory(f"training {n_words:,} words on this grid", n_words * per_word)
