"""Make the package's `finish.npz`: the shader, and the blends that give the confidence.

    python -m mrf_recon.training.finish PHOTOS STAGES

One photo in 14 is kept from the shader. Those are reconstructed through many pipelines and
solvers, and the blends are fitted to the results.
"""

import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from tqdm import tqdm

from mrf_recon._utils.parallel import Workers
from mrf_recon.features.bag import Bag
from mrf_recon.features.coding import Coding, Form
from mrf_recon.features.conventions import NAMED
from mrf_recon.features.dense import DenseFeatures
from mrf_recon.features.images import find_images, load_grey
from mrf_recon.features.sampling import Sampling
from mrf_recon.inference.registry import ConfigLike
from mrf_recon.models import store
from mrf_recon.models.adaptation.transfer import carried_model, repeat_odds
from mrf_recon.models.finish import Finish
from mrf_recon.models.loading import BUNDLED_FINISH, load_model
from mrf_recon.models.model import Model
from mrf_recon.models.sketch import GENERIC_SIGNS, Search, kind_of_bag, search, sketch
from mrf_recon.training.calibration import Trial, fit_blend
from mrf_recon.training.data.balance import folder_weights, spread_over_folders
from mrf_recon.training.data.pipelines import encode_pipelines, solve_pipelines
from mrf_recon.training.networks.shader import fit_shader
from mrf_recon.training.recipe import Schedule
from mrf_recon.training.stages import Arrays, Stages, fingerprint

SHADER = Schedule(epochs=1e4, max_steps=6000, batch=192, rate=4e-3, bfloat16=False)
_GRID = Sampling((32,), 8, 16, 16, size=(128, 128))
_BRIEF = {"population": 4, "max_iter": 6}
_SOLVERS: list[ConfigLike] = [
    "fast", None, {"population": 48, "max_iter": 24}, {"population": 8, "max_iter": 20},
    {"population": 72, "max_iter": 24}, {"solver": "lbp", "marginals": False, "max_iter": 20},
    "fast", "hill_climb", {"solver": "anneal", "max_iter": 100},
]  # fmt: skip
# The number of photos, library, words (0: the bundled ones), sampling, and how vectors are stored.
# With no library, the bundled model's own features read them, whatever their sampling was.
PIPELINES: list[tuple[int, str | None, int, Sampling, Form]] = [
    (200, None, 0, _GRID, {}),
    (16, None, 0, _GRID, {"pyramid": (1, 2)}),
    (10, None, 0, _GRID, {"pyramid": (1, 2, 4)}),
    (14, None, 0, dataclasses.replace(_GRID, windows=(48,)), {}),
    (14, None, 0, dataclasses.replace(_GRID, windows=(20,)), {}),
    (30, None, 300, _GRID, {}),
    (20, None, 1500, _GRID, {}),
    (36, None, 0, _GRID, {"weighting": "soft"}),
    (12, None, 0, _GRID, {"weighting": "binary"}),
    (36, "opencv", 0, dataclasses.replace(_GRID, windows=(24, 32, 40)), {}),
    (36, "opencv", 2000, _GRID, {}),
    (20, "opencv", 400, Sampling((36,), 6, size=(150, 150)), {}),
    (36, "opencv", 200, Sampling((48,), 8, longest=320), {}),
    (16, "opencv", 1000, Sampling((24, 36, 48), 12, longest=320), {}),
    (14, "vlfeat", 60, Sampling((16,), 5, 6, 7, longest=320), {}),
    (24, "opencv", 300, Sampling((60,), 10, longest=320), {"pyramid": (1, 2)}),
    (14, "vlfeat", 600, Sampling((24,), 6, 9, 10, size=(200, 200)), {"pyramid": (1, 2)}),
    (44, "opencv", 200, Sampling((48,), 8, longest=320), {"pyramid": (1, 2, 4)}),
    (40, "opencv", 1000, Sampling((24, 36, 48), 12, longest=320), {"pyramid": (1, 2, 4)}),
    (24, "lazebnik", 200, Sampling((16,), 8, 7.5, 8.5, True), {"pyramid": (4, 2, 1)}),
    (24, "vlfeat", 600, Sampling((16, 24, 32, 40), 5, 15, 16, blur=1 / 24), {"pyramid": (2, 4)}),
    (20, "opencv", 40, Sampling((30,), 5, size=(200, 200)), {"pyramid": (1, 3)}),
    (16, "opencv", 400, Sampling((96,), 16, longest=320), {"pyramid": (4,), "weighting": "binary"}),
    (20, None, 0, _GRID, {"pyramid": (1, 2, 4), "weighting": "soft"}),
]  # fmt: skip


def solved_cases(
    paths: tuple[Path, ...], row: int
) -> Iterator[tuple[Model, Bag, list[Search], np.ndarray]]:
    """One pipeline's reconstructions, each with its model and photo."""
    count, library, words, sampling, form = PIPELINES[row]
    convention, base = NAMED[library or "opencv"], load_model()
    vocabulary = base.vocabulary
    if words:
        greys = [
            sampling.prepare(load_grey(path)) for path in paths[-200 :: 1 if sampling.size else 5]
        ]
        found = [
            sampling.describe(
                g,
                convention.library,
                sampling.centres(len(g)),
                sampling.centres(g.shape[1]),
                sampling.window,
            )
            for g in greys
        ]
        sample = np.random.default_rng(row).permutation(convention.stored(np.concatenate(found)))
        kmeans = KMeans(words, init="random", n_init=1, max_iter=8, random_state=row)
        vocabulary = kmeans.fit(sample[:30_000]).cluster_centers_
    coding = dataclasses.replace(Coding().amended(form, len(vocabulary)), order_known=True)
    theirs = DenseFeatures(
        vocabulary=vocabulary, coding=coding, convention=convention, sampling=sampling,
        repeats=repeat_odds(convention.plain(vocabulary)),
    )  # fmt: skip
    model = carried_model(theirs) if library or words else base
    if library is None:
        features = dataclasses.replace(base.word_features, vocabulary=vocabulary, coding=coding)
        model = dataclasses.replace(model, features=features)
    start = sum(other[0] for other in PIPELINES[:row])
    for k in range(count):
        photo = theirs.prepare(paths[(start + k) % min(len(paths), 400)])
        bag = model.bag(theirs.encode(photo))
        exact = kind_of_bag(model, bag) == "exact"
        config = (
            _SOLVERS[k % len(_SOLVERS)]
            if exact
            else (None, None, _BRIEF, None, "hill_climb", None)[k % 6]
        )
        yield model, bag, search(model, bag, config, k, 1, False), photo


def _trials(shared: tuple[tuple[Path, ...], Arrays], row: int) -> list[tuple[str, Trial]]:
    paths, shader = shared
    sketches = ((sketch(*case[:3], shader), case[3]) for case in solved_cases(paths, row))
    return [(found.kind, Trial.of(found, photo)) for found, photo in sketches]


def finish_of(shader: Arrays, trials: list[tuple[str, Trial]]) -> Finish:
    """Fit a blend to each kind of bag."""
    by_kind = {kind: [t for k, t in trials if k == kind] for kind in ("exact", "loose", "cells")}
    by_kind["foreign"] = [t._replace(signs=t.signs[:GENERIC_SIGNS]) for t in by_kind["exact"]]
    return Finish(shader, **{kind: fit_blend(own) for kind, own in by_kind.items()})


def split(folder: str) -> tuple[list[Path], tuple[Path, ...]]:
    """The shader's photos, and the others, with every folder among the first."""
    paths = find_images(folder)
    held = paths[1::14]
    return [p for k, p in enumerate(paths) if k % 14 != 1], tuple(
        held[k] for k in spread_over_folders(held, 0)
    )


def main(folder: str, place: str) -> None:
    """Train, keeping each finished stage in `place`."""
    (paths, held), stages, workers = split(folder), Stages(Path(place)), Workers()
    key = fingerprint(paths)
    data = stages.run("pipelines", key, lambda: encode_pipelines(paths, 0, workers, False))
    data |= stages.run(
        "solved", key, lambda: {"solved": solve_pipelines(data, 260, workers, False)}
    )
    data["weight"] = folder_weights(paths)
    shader = stages.run(
        "shader", fingerprint(key, SHADER), lambda: fit_shader(data, SHADER, 0, False)
    )
    rows = workers.map(_trials, (held, shader), range(len(PIPELINES)), ordered=True)
    trials = [trial for row in tqdm(rows, "calibrating", len(PIPELINES)) for trial in row]
    store.write_fields({"finish": finish_of(shader, trials)}, BUNDLED_FINISH)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
