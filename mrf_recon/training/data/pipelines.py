"""Many made-up dense SIFT pipelines, from which the shader learns to serve any of them."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from tqdm import tqdm

from mrf_recon._utils.parallel import Workers
from mrf_recon.features.bag import Bag
from mrf_recon.features.conventions import Convention
from mrf_recon.features.counts import apportion
from mrf_recon.features.dense import DenseFeatures
from mrf_recon.features.images import resize
from mrf_recon.features.sampling import Sampling
from mrf_recon.features.sift import Gradients, Library
from mrf_recon.features.vocabulary import nearest_words
from mrf_recon.inference.solve import solve
from mrf_recon.models.adaptation.transfer import carried_model
from mrf_recon.training.data.corpus import map_images
from mrf_recon.training.data.views import Source
from mrf_recon.training.stages import Arrays

GRID, THUMBNAIL = 28, 64  # sites, and pixels of the target, a side
# A library, the photos' longer side, and three pairs of window and vocabulary size. Each photo is
# given to one row.
FAMILIES: list[tuple[Library, int, list[tuple[int, int]]]] = [
    ("opencv", 300, [(48, 200), (24, 1000), (72, 60)]),
    ("opencv", 300, [(36, 1000), (48, 400), (16, 100)]),
    ("opencv", 150, [(32, 2000), (24, 200), (40, 500)]),
    ("vlfeat", 300, [(16, 300), (32, 600), (48, 120)]),
    ("opencv", 300, [(60, 300), (30, 30), (40, 150)]),
    ("lazebnik", 240, [(16, 200), (32, 400), (40, 1000)]),
]


@dataclass(frozen=True)
class _Describer:
    vocabularies: list[list[np.ndarray]] | None

    def __call__(self, source: Source) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
        """Its family, thumbnail, size, and words or else a sample of its descriptors."""
        family, grey = source.index % len(FAMILIES), source.grey()
        library, longer, settings = FAMILIES[family]
        size = np.maximum(np.rint(np.divide(grey.shape, max(grey.shape)) * longer), 8).astype(int)
        gradients = Gradients(resize(grey, *size), library)
        ys, xs = (np.rint(np.linspace(0, side - 1, GRID)) for side in size)
        found = [gradients.describe(ys, xs, w).reshape(-1, 128) for w, _ in settings]
        if self.vocabularies is None:
            found = [np.random.default_rng(source.index).permutation(d)[:300] for d in found]
        else:
            pairs = zip(found, self.vocabularies[family], strict=True)
            found = [nearest_words(d, v, exact=False).astype(np.int16) for d, v in pairs]
        return family, resize(grey, THUMBNAIL, THUMBNAIL), size, np.stack(found)


def encode_pipelines(paths: list[Path], seed: int, workers: Workers, quiet: bool) -> Arrays:
    """Each photo's `family`, `thumbnail`, `size` and three grids of `words`; the vocabularies."""
    few = paths[:: 1 + len(paths) // 720]
    samples = list(map_images(_Describer(None), few, workers, "sampling", quiet))
    vocabularies = []
    for family, (_, _, settings) in enumerate(FAMILIES):
        own = np.concatenate([row[3] for row in samples if row[0] == family], axis=1)
        vocabularies.append([
            KMeans(min(words, len(sample) // 4), init="random", n_init=1, max_iter=10,
                   random_state=seed).fit(sample).cluster_centers_
            for sample, (_, words) in zip(own, settings, strict=True)
        ])  # fmt: skip
    rows = map_images(_Describer(vocabularies), paths, workers, "encoding", quiet)
    columns = map(np.array, zip(*rows, strict=True))
    return dict(zip(("family", "thumbnail", "size", "words"), columns, strict=True)) | {
        f"vocabulary {family} {k}": vocabulary
        for family, three in enumerate(vocabularies)
        for k, vocabulary in enumerate(three)
    }


def solve_pipelines(data: Arrays, count: int, workers: Workers, quiet: bool) -> np.ndarray:
    """Like `words`, what a brief search makes of `count` pyramids of each pipeline; else −1."""
    solved = np.full_like(data["words"], -1)
    jobs = [
        (family, k, np.flatnonzero(data["family"] == family)[k::3][:count])
        for family, k in itertools.product(range(len(FAMILIES)), range(3))
    ]
    results = workers.map(_arrange, data, jobs, ordered=True)
    for (_, k, photos), grids in zip(
        jobs, tqdm(results, "solving", len(jobs), disable=quiet), strict=True
    ):
        solved[photos, k] = grids
    return solved


def _arrange(data: Arrays, job: tuple[int, int, np.ndarray]) -> list[np.ndarray]:
    family, k, photos = job
    vocabulary, window = data[f"vocabulary {family} {k}"], FAMILIES[family][2][k][0]
    sampling = Sampling((window,), 4)
    features = DenseFeatures(
        vocabulary=vocabulary,
        convention=Convention(length=1),
        sampling=sampling,
        repeats=np.ones(len(vocabulary)),
    )
    model, found = carried_model(features), []
    cells = (np.arange(GRID)[:, None] * 4 // GRID * 4 + np.arange(GRID) * 4 // GRID).ravel()
    for photo in photos:
        layout = sampling.layout(tuple(data["size"][photo].tolist()), (4, 4), 360)
        counts = np.bincount(
            cells * len(vocabulary) + data["words"][photo, k], None, 16 * len(vocabulary)
        )
        # Whole words, since the result is kept as a word grid.
        whole = np.stack(list(map(apportion, counts.reshape(16, -1), layout.cell_sizes)))
        problem = model.problem(Bag(whole, layout))
        labels = solve(
            problem, {"solver": "anneal", "max_iter": 10, "polish": False}, threads=1
        ).labels
        rows, cols = ((np.arange(GRID) + 0.5) * n // GRID for n in problem.lattice)
        found.append(problem.grid(labels)[np.ix_(rows.astype(int), cols.astype(int))].ravel())
    return found
