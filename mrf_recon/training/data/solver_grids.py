"""The solver's own arrangements of training views, for the decoder to learn from."""

from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from mrf_recon._utils.parallel import Workers
from mrf_recon.inference.solve import solve
from mrf_recon.models.model import Model
from mrf_recon.training.data.corpus import Corpus
from mrf_recon.training.recipe import MistakesRecipe
from mrf_recon.training.stages import Arrays

_GRIDS_A_JOB = 16


class SolverGrids(NamedTuple):
    """What a short search made of some views, and the views' own pixels."""

    words: np.ndarray  # (grids, rows, cols)
    pixels: np.ndarray  # (grids, height, width), uint8


def collect_solver_grids(
    model: Model, corpus: Corpus, recipe: MistakesRecipe, seed: int, workers: Workers, quiet: bool
) -> Arrays:
    """The fields of a `SolverGrids`."""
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
    return {"words": np.array(found, corpus.words.dtype), "pixels": corpus.pixels[tuple(views.T)]}


def _arrange(shared: tuple[Model, int], grids: np.ndarray) -> list[np.ndarray]:
    model, rounds = shared
    config = {"max_iter": rounds, "population": 4, "polish": False}
    found = []
    for grid in grids:
        problem = model.problem(np.bincount(grid.ravel(), minlength=model.n_words))
        found.append(problem.grid(solve(problem, config, threads=1).labels))
    return found
