"""Learn from photos and their stored vectors, whatever pipeline made those."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from tqdm import tqdm

from mrf_recon._utils import limits
from mrf_recon._utils.parallel import Workers
from mrf_recon.errors import InputError
from mrf_recon.evaluation.metrics import xcorr
from mrf_recon.evaluation.scoring import format_table
from mrf_recon.features.coding import Form
from mrf_recon.features.counts import as_vector
from mrf_recon.features.images import load_grey, resize
from mrf_recon.features.opaque import OpaqueFeatures
from mrf_recon.formats.pairs import Pair
from mrf_recon.models.adaptation.adapt import adapt
from mrf_recon.models.cohesion import BAGS, calibrate
from mrf_recon.models.loading import bundled_finish
from mrf_recon.models.model import Model
from mrf_recon.models.sketch import direct_inputs, kind_of_bag, search, sketch
from mrf_recon.rendering.blend import resized
from mrf_recon.rendering.direct import SIDE
from mrf_recon.training.calibration import Trial, blended, fit_blend
from mrf_recon.training.data.balance import folder_weights, spread_over_folders
from mrf_recon.training.data.corpus import map_images
from mrf_recon.training.data.views import Source
from mrf_recon.training.direct import fit_direct
from mrf_recon.training.recipe import Recipe

log = logging.getLogger("mrf_recon")
_FEWEST, _MOST_HELD, _EXAMPLES, _SCORED_AT = 10, 600, 24, 128


def train_on_pairs(
    pairs: Sequence[Pair],
    vocabulary: object,
    form: Form,
    recipe: Recipe,
    workers: Workers,
    quiet: bool,
) -> Model:
    """A direct estimate; with a dense vocabulary, blended with the adapted model's lattice."""
    model = None
    if vocabulary is not None:
        chosen = np.random.default_rng(recipe.seed).permutation(len(pairs))[:_EXAMPLES]
        examples = []
        for k in chosen:
            with suppress(InputError):  # it is named below
                examples.append((load_grey(pairs[k].path), as_vector(pairs[k].values, block=True)))
        model = adapt(vocabulary, examples=examples, progress=not quiet, **form)
    else:
        OpaqueFeatures(0).amended(form)
    pairs, vectors = _inputs(pairs, model)
    read = list(map_images(_thumbnail, [pair.path for pair in pairs], workers, "reading", quiet))
    rows, thumbnails, sizes = (np.array(column) for column in zip(*read, strict=True))
    if len(rows) < _FEWEST:
        raise InputError(
            f"there are {len(rows)} usable pairs; learning needs {_FEWEST}, and hundreds are better"
        )
    pairs, vectors = (
        [pairs[k] for k in rows],
        vectors if len(rows) == len(vectors) else vectors[rows],
    )
    paths = [pair.path for pair in pairs]
    order = np.argsort(spread_over_folders(paths, recipe.seed))
    held = order < np.clip(len(pairs) // 7, 4, _MOST_HELD)
    shape = np.median(sizes / sizes.max(axis=1, keepdims=True), axis=0)
    height, width = np.maximum(np.rint(_SCORED_AT * shape / shape.max()), 8).astype(int).tolist()
    direct, partial, pictures = fit_direct(
        vectors,
        thumbnails,
        (height, width),
        folder_weights(paths),
        held,
        recipe.direct,
        recipe.seed,
        quiet,
    )

    tested = [pairs[k] for k in np.flatnonzero(held)]
    some = np.argsort(order[held])[: None if model is None else recipe.direct.searches]
    photos = [resize(load_grey(tested[k].path), _SCORED_AT, _SCORED_AT) for k in some]
    scores = {
        name: float(
            np.mean(
                [xcorr(resized(drawn[k], p.shape), p) for k, p in zip(some, photos, strict=True)]
            )
        )
        for name, drawn in pictures.items()
    }
    if model is None:
        model = Model(OpaqueFeatures(vectors.shape[1]), {}, {}, {})
    else:
        cases = [(tested[k].values, photo) for k, photo in zip(some, photos, strict=True)]
        model, more = _with_fitted_blend(
            dataclasses.replace(model, direct=partial), cases, workers, quiet
        )
        scores |= more
    if not quiet:
        column = f"XCORR of {len(some)} held-out photos"
        print(format_table({name: {column: score} for name, score in scores.items()}, "method"))
    info = model.info | {"images": len(pairs), "held out": scores}
    return dataclasses.replace(model, direct=direct, info=info)


def _thumbnail(source: Source) -> tuple[int, np.ndarray, tuple[int, ...]]:
    grey = source.grey()
    return source.index, resize(grey, SIDE, SIDE), grey.shape


def _inputs(pairs: Sequence[Pair], model: Model | None) -> tuple[list[Pair], np.ndarray]:
    """The pairs whose vectors are usable, and what the direct estimate sees of each."""
    lengths: Counter[int] = Counter()
    for pair in pairs[:: 1 + len(pairs) // 200]:
        with suppress(InputError):  # it is named below
            lengths[len(as_vector(pair.values, block=True))] += 1
    length = max(lengths, key=lengths.__getitem__, default=0)
    limits.check_memory(
        f"learning from {len(pairs):,} vectors of length {length:,}", 12.0 * len(pairs) * length
    )
    kept, rows = [], []
    for pair in pairs:
        try:
            if model is None:
                rows.append(OpaqueFeatures(length).vector(pair.values).astype(np.float32))
            else:
                rows.append(direct_inputs(model.bag(pair.values)).astype(np.float32))
            kept.append(pair)
        except InputError as error:
            log.warning("skipped %s: %s", pair.name, error)
    if not kept:
        raise InputError("none of the vectors is usable")
    return kept, np.array(rows)


def _with_fitted_blend(
    model: Model, cases: list[tuple[np.ndarray, np.ndarray]], workers: Workers, quiet: bool
) -> tuple[Model, dict[str, float]]:
    """Fit the blend and its confidence to held-out photos, starting from the package's own."""
    found = workers.map(_trial, model, cases, ordered=True)
    trials = list(tqdm(found, "searching", len(cases), unit="image", disable=quiet))
    bags = [model.bag(values) for values, _ in cases[:BAGS]]
    kind, finish = kind_of_bag(model, bags[0]), bundled_finish()
    prior = getattr(finish, kind)
    # Each photo is scored under a blend that was fitted without it.
    folds = [
        (fit_blend([t for k, t in enumerate(trials) if k % 4 != f], prior), trials[f::4])
        for f in range(4)
    ]
    scores = {
        "lattice": float(np.mean([trial.alone(0) for trial in trials])),
        "shader": float(np.mean([trial.alone(1) for trial in trials])),
        "blend": float(np.concatenate([blended(*fold) for fold in folds]).mean()),
    }
    info = model.info | {"cohesion": calibrate(model, bags) or model.info["cohesion"]}
    finish = dataclasses.replace(finish, **{kind: fit_blend(trials, prior)})  # type: ignore[arg-type]
    return dataclasses.replace(model, finish=finish, info=info), scores


def _trial(model: Model, case: tuple[np.ndarray, np.ndarray]) -> Trial:
    bag = model.bag(case[0])
    searches = search(model, bag, None, 0, 1, False)
    return Trial.of(sketch(model, bag, searches, bundled_finish().shader), case[1])
