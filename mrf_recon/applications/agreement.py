"""Which parts of a reconstruction can be trusted? Those that independent searches repeat."""

from typing import Any, NamedTuple

import numpy as np

from mrf_recon.api import rebuild
from mrf_recon.errors import InputError
from mrf_recon.inference.registry import ConfigLike
from mrf_recon.models.model import ModelLike, as_model
from mrf_recon.result import Reconstruction


class Agreement(NamedTuple):
    """The best of several searches, and the (rows, cols) share of the others that match it."""

    result: Reconstruction
    share: np.ndarray


def agreement(
    hist: Any,
    searches: int = 4,
    *,
    model: ModelLike = None,
    config: ConfigLike = None,
    renderer: str | None = None,
    seed: int = 0,
    **form: Any,
) -> Agreement:
    """Reconstruct `searches` times, with seeds from `seed` up, and compare the word grids.

    The other parameters, `pyramid`, `weighting` and `idf` among them, are those of `reconstruct`.
    """
    if searches < 2:
        raise InputError(f"agreement needs 2 searches at least, not {searches}")
    model = as_model(model)
    renderer, bag = model.renderer_name(renderer), model.features.bag(hist, **form)
    results = [rebuild(model, bag, renderer, config=config, seed=seed + k) for k in range(searches)]
    best, *others = sorted(results, key=lambda result: result.solution.energy)
    return Agreement(best, np.mean([other.words == best.words for other in others], axis=0))
