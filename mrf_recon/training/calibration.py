"""Fit the confidence to reconstructions of held-out photos, through many pipelines and solvers."""

import dataclasses
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from sklearn.cluster import MiniBatchKMeans
from tqdm import tqdm

from mrf_recon._utils.threads import one_blas_thread
from mrf_recon.errors import InputError
from mrf_recon.evaluation.metrics import xcorr
from mrf_recon.features.bag import is_fine
from mrf_recon.features.coding import Coding
from mrf_recon.features.dense import DenseFeatures
from mrf_recon.features.images import load_grey, luma, resize, resized
from mrf_recon.inference.registry import ConfigLike
from mrf_recon.models.adaptation.transfer import carried_model
from mrf_recon.models.confidence import Calibration, Calibrator
from mrf_recon.models.drawing import draw, draw_labellings, observe
from mrf_recon.models.estimators.estimate import Observation, Signals
from mrf_recon.models.model import Model
from mrf_recon.models.search import Search, Solving
from mrf_recon.training.data.balance import folder_weights
from mrf_recon.training.data.pages import draw_page
from mrf_recon.training.simulation.pipelines import draw_family, draw_pipeline
from mrf_recon.training.stages import Resources

_GROUP = 15  # trials that share a pipeline
_MORE_IF_QUICK = 4  # times as many where the network needs no search
_MOST_WORDS = 2000  # of a vocabulary, which must be learned here in a second or two
_SOLVERS: list[ConfigLike] = [
    "hybrid", "fast", "hybrid", "fast", "hybrid", "hill_climb",
    {"solver": "lbp", "marginals": False, "max_iter": 20}, {"solver": "anneal", "max_iter": 100},
]  # fmt: skip
_OWN_GRID_EVERY = 3  # one group in this many is on the model's own grid
_NAMED_SOLVER_EVERY = 5  # in the other groups, one trial in this many names a solver
_PAGE_SHARE, _PLAIN_GROUND_SHARE, _PANORAMA_SHARE = 0.18, 0.09, 0.05  # of the trials
_UNFITTED = Calibrator(0, {"network": 1}, {"network": -9}, {"network": 9})  # the network's own word


class ScoredDrawing(NamedTuple):
    """One picture's kind, signals and XCORR."""

    kind: str
    signals: Signals
    score: float


def fit_calibration(
    model: Model, paths: list[Path], count: int, key: str, resources: Resources
) -> Calibration:
    """Fit each calibrator to about `count` reconstructions of held-out photos."""
    stages, groups = resources.stages, range(max(math.ceil(count / _GROUP), 2))
    pending = [group for group in groups if stages.find(f"trials{group}", key) is None]
    results = resources.workers.map(_run_group, (model, paths), pending, ordered=False)
    for group, trials in tqdm(results, "confidence", len(pending), disable=resources.quiet):
        stages.keep(f"trials{group}", key, {"json": np.array(json.dumps(trials))})
    by_kind = defaultdict(list)
    for group in groups:
        stored = stages.find(f"trials{group}", key)
        assert stored is not None
        for trial in (ScoredDrawing(*row) for row in json.loads(stored["json"].item())):
            by_kind[trial.kind].append(trial)
    calibrators = {
        kind: Calibrator.fit([trial.signals for trial in trials], [trial.score for trial in trials])
        for kind, trials in by_kind.items()
    }
    # A run of very few trials may not have met both kinds of the network's pictures.
    unfitted = {"network": _UNFITTED, "searched_network": _UNFITTED}
    return Calibration(**unfitted | calibrators)


def _run_group(shared: tuple[Model, list[Path]], group: int) -> tuple[int, list[ScoredDrawing]]:
    """The trials of one pipeline."""
    (model, paths), rng = shared, np.random.default_rng(group)
    own_grid = group % _OWN_GRID_EVERY == 0
    with one_blas_thread():
        if not own_grid:
            model = _random_model(model, paths, rng)
        elif rng.random() < 0.2:
            model = model.with_form(pyramid=(1, int(rng.choice([2, 4]))), cell_order="rows")
    trials: list[ScoredDrawing] = []
    fine = is_fine(model.word_features.coding.pyramid.finest)
    for number in range(_GROUP * (_MORE_IF_QUICK if fine and not own_grid else 1)):
        named = own_grid or (number < _GROUP and number % _NAMED_SOLVER_EVERY == 0)
        solver = _SOLVERS[rng.integers(len(_SOLVERS))] if named else None
        solving = Solving("fast" if solver == "hybrid" and not own_grid else solver, number, 1)
        try:
            scene = model.prepare(_scene(paths, rng))
            observation = observe(model, model.word_features.encode(scene))
        except InputError:  # the pipeline's windows don't fit this scene
            continue
        trials += _trials(model, observation, scene, solving, rng)
    return group, trials


def _trials(
    model: Model,
    observation: Observation,
    scene: np.ndarray,
    solving: Solving,
    rng: np.random.Generator,
) -> Iterator[ScoredDrawing]:
    """The default picture; and for a solver's labelling, the other ways to draw and judge it."""
    drawings = [draw(model, observation, solving, None)]
    if isinstance(best := drawings[0].labelling, Search):
        searches = [best, *best.alternatives()]
        unread = dataclasses.replace(observation, reading=None)
        drawings.append(draw_labellings(model, unread, searches, None))
        if rng.random() < 0.4:
            renderer = str(rng.choice(list(model.renderers)[1:] or list(model.renderers)))
            drawings.append(draw_labellings(model, observation, searches, renderer))
    for drawing in drawings:
        grey = luma(drawing.picture)
        yield ScoredDrawing(drawing.kind, drawing.signals, xcorr(grey, resized(scene, grey.shape)))


def _random_model(base: Model, paths: Sequence[Path], rng: np.random.Generator) -> Model:
    """`base` adapted to a random pipeline, whose vocabulary is learned here."""
    family = draw_family(rng, _MOST_WORDS)
    pipeline = draw_pipeline(rng, [family], 0, np.array([[240, 320]]))
    sampling = dataclasses.replace(pipeline.sampling, size=family.sampling.size, longest=320)
    samples: list[np.ndarray] = []
    while sum(map(len, samples)) < 15 * family.words or len(samples) < 30:
        grey = sampling.prepare(load_grey(paths[int(rng.integers(len(paths)))]))
        ys, xs = (np.linspace(sampling.start, side - sampling.stop, 15) for side in grey.shape)
        found = sampling.describe(grey, family.convention.library, ys, xs, sampling.window)
        samples.append(family.convention.stored(found))
    kmeans = MiniBatchKMeans(family.words, init="random", n_init=1, max_iter=10, random_state=0)
    vocabulary = kmeans.fit(np.concatenate(samples)).cluster_centers_
    coding = Coding(weighting=pipeline.weighting, neighbours=pipeline.neighbours)
    features = DenseFeatures(
        vocabulary=vocabulary,
        coding=coding.amended({"pyramid": [pipeline.layout.level]}, family.words),
        convention=family.convention,
        sampling=sampling,
        repeats=np.ones(family.words),
    )
    return dataclasses.replace(carried_model(features, base), network=base.network)


def _scene(paths: Sequence[Path], rng: np.random.Generator) -> np.ndarray:
    """A photo; or at times a page, a photo on a plain ground, or a long strip of one."""
    kind = rng.random()
    if kind < _PAGE_SHARE:
        page = draw_page(int(rng.integers(2**31)), seed=0)
        # Half have thinner strokes, as print and plots do, unless that would erase them.
        thinned = cv2.dilate(page, np.ones((2, 2), np.uint8))
        return thinned if rng.random() < 0.5 and thinned.std() > page.std() / 3 else page
    weights = folder_weights(paths)
    photo = load_grey(paths[rng.choice(len(paths), p=weights / weights.sum())])
    height, width = photo.shape
    if kind < _PAGE_SHARE + _PLAIN_GROUND_SHARE:
        scale = rng.uniform(0.2, 0.6)
        small = resize(photo, math.ceil(scale * height), math.ceil(scale * width))
        top, left = rng.integers(np.subtract(photo.shape, small.shape) + 1)
        ground = np.full_like(photo, 255 if rng.random() < 0.5 else rng.integers(256))
        ground[top : top + len(small), left : left + small.shape[1]] = small
        return ground
    if kind < _PAGE_SHARE + _PLAIN_GROUND_SHARE + _PANORAMA_SHARE:
        return photo[height // 4 : height // 4 + max(width // 3, 1)]
    return photo
