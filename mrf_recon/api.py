"""The straight line: image → histogram → MRF → solution → word grid → image."""

import warnings
from typing import Any

import numpy as np

from mrf_recon.features.bag import Bag
from mrf_recon.features.images import ImageLike
from mrf_recon.features.pyramid import Levels
from mrf_recon.inference.registry import ConfigLike
from mrf_recon.inference.solution import Interrupted, Solution
from mrf_recon.inference.solve import solve
from mrf_recon.models.cohesion import MISMATCH, is_plausible
from mrf_recon.models.model import Model, ModelLike, as_model
from mrf_recon.models.problem import Problem
from mrf_recon.result import Reconstruction


class VocabularyWarning(UserWarning):
    """A histogram seems to come from another vocabulary than the model's."""


def encode(image: ImageLike, model: ModelLike = None, *, pyramid: Levels = None) -> np.ndarray:
    """The (K,) word counts of an image file, or of a grey, RGB or RGBA array.

    With `pyramid`, such as (1, 2, 4), the counts of every cell of every level, end to end.
    """
    model = as_model(model)
    return model.pyramid(pyramid).histogram(model.words(image))


def reconstruct(
    hist: Any,
    model: ModelLike = None,
    config: ConfigLike = None,
    renderer: str | None = None,
    seed: int = 0,
    *,
    pyramid: Levels = None,
    weighting: str | None = None,
    idf: Any = None,
    threads: int | None = None,
    progress: bool = False,
) -> Reconstruction:
    """Turn a bag-of-visual-words histogram back into a picture.

    Parameters
    ----------
    hist : K counts, or L1- or L2-normalised counts, as an array, list or sparse row.
    model : a `Model` or its file; by default the bundled one.
    config : a solver or preset name, a TOML file or a mapping; by default "hybrid".
    renderer : "decoder" (the default) or "hoggles".
    seed, threads, progress : as in `solve`.
    pyramid : the levels of a spatial pyramid, as in `encode`.
    weighting : "sqrt", "tfidf" (with the (K,) `idf`) or "soft", for histograms that aren't counts.

    Ctrl-C raises `Interrupted`, whose `result` is the best reconstruction so far.
    """
    model = as_model(model)
    renderer, bag = model.renderer_name(renderer), model.features.bag(hist, pyramid, weighting, idf)
    result = rebuild(
        model, bag, renderer, config=config, seed=seed, threads=threads, progress=progress
    )
    if not result.plausible:
        warnings.warn(MISMATCH, VocabularyWarning, stacklevel=2)
    return result


def rebuild(model: Model, bag: Bag, renderer: str | None, **solving: Any) -> Reconstruction:
    """`reconstruct` for a bag, with `solve`'s own arguments."""
    problem = model.problem(bag)
    try:
        return draw(model, problem, solve(problem, **solving), renderer)
    except Interrupted as stop:
        raise Interrupted(draw(model, problem, stop.result, renderer)) from None


def draw(
    model: Model, problem: Problem, solution: Solution, renderer: str | None
) -> Reconstruction:
    """The reconstruction that a solution stands for."""
    words = problem.grid(solution.labels)
    return Reconstruction(
        model.render(words, renderer), words, solution, is_plausible(model, problem.bag.words)
    )
