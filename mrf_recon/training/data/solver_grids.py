"""The solver's own arrangements of training views, for the decoder to learn from."""

import numpy as np
from tqdm import tqdm

from mrf_recon._utils.parallel import Workers
from mrf_recon.inference.solve import solve
from mrf_recon.models.model import Model
from mrf_recon.training.data.corpus import Corpus
from mrf_recon.training.recipe import MistakesRecipe
from mrf_recon.training.stages import Arrays

_GRIDS_A_JOB = 16


def collect_solver_grids(
    model: Model, corpus: Corpus, recipe: MistakesRecipe, seed: int, workers: Workers, quiet: bool
) -> Arrays:
    """`views`, the (image, view) of each grid, and `words`, what a short search made of it."""
    shape = corpus.pixels.shape[:2]
    count = min(recipe.grids, shape[0] * shape[1])
    chosen = np.random.default_rng(seed).choice(shape[0] * shape[1], count, replace=False)
    views = np.transpose(np.unravel_index(chosen, shape))
    jobs = (
        np.array(corpus.words[tuple(views[start : start + _GRIDS_A_JOB].T)])
        for start in range(0, count, _GRIDS_A_JOB)
    )
    found: list[np.ndarray] = []
    with tqdm(desc="solving", total=count, unit="grid", disable=quiet) as bar:
        for grids in workers.map(_arrange, (model, recipe.rounds), jobs, ordered=True):
            found += grids
            bar.update(len(grids))
    return {"views": views, "words": np.array(found, corpus.words.dtype)}


def _arrange(shared: tuple[Model, int], grids: np.ndarray) -> list[np.ndarray]:
    model, rounds = shared
    config = {"max_iter": rounds, "population": 4, "polish": False}
    found = []
    for grid in grids:
        problem = model.problem(np.bincount(grid.ravel(), minlength=model.n_words))
        found.append(problem.grid(solve(problem, config, threads=1).labels))
    return found
