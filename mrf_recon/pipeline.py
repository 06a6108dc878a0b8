"""The straight line: image → histogram → MRF → solution → word grid → image."""

import warnings
from typing import Any

import numpy as np

from mrf_recon.features.images import ImageLike
from mrf_recon.features.pyramid import Levels
from mrf_recon.inference.config import ConfigLike
from mrf_recon.inference.solution import Interrupted, Solution
from mrf_recon.inference.solve import solve
from mrf_recon.models.cohesion import MISMATCH, is_plausible
from mrf_recon.models.model import Model
from mrf_recon.models.store import ModelLike, as_model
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
    renderer, layout = model.renderer_name(renderer), model.pyramid(pyramid)
    counts = layout.counts(hist, weighting, idf)
    result = rebuild(
        model,
        counts,
        layout.finest,
        renderer,
        config=config,
        seed=seed,
        threads=threads,
        progress=progress,
    )
    if not result.plausible:
        warnings.warn(MISMATCH, VocabularyWarning, stacklevel=2)
    return result


def rebuild(
    model: Model, counts: np.ndarray, cell_of_site: np.ndarray, renderer: str | None, **solving: Any
) -> Reconstruction:
    """`reconstruct` for checked (cells, K) counts, with `solve`'s own arguments."""
    try:
        return draw(
            model, counts, solve(model.problem_of_counts(counts, cell_of_site), **solving), renderer
        )
    except Interrupted as stop:
        raise Interrupted(draw(model, counts, stop.result, renderer)) from None


def draw(
    model: Model, counts: np.ndarray, solution: Solution, renderer: str | None
) -> Reconstruction:
    """The reconstruction that a solution of the counts' MRF stands for."""
    words = np.nonzero(counts)[-1][solution.labels].reshape(model.geometry.shape)
    return Reconstruction(
        model.render(words, renderer), words, solution, is_plausible(model, np.unique(words))
    )
