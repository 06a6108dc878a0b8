"""Which parts of a reconstruction can be trusted? Those that independent searches repeat."""

from typing import NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from mrf_recon.api import rebuild
from mrf_recon.errors import InputError
from mrf_recon.features.coding import Form
from mrf_recon.inference.registry import ConfigLike
from mrf_recon.models.loading import ModelLike, as_model
from mrf_recon.result import Reconstruction


class Agreement(NamedTuple):
    """The best of several searches, and the (rows, cols) share of the others that match it."""

    result: Reconstruction
    share: np.ndarray


def agreement(
    hist: ArrayLike,
    searches: int = 4,
    *,
    model: ModelLike = None,
    config: ConfigLike = None,
    renderer: str | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool = False,
    **form: Unpack[Form],
) -> Agreement:
    """Reconstruct `searches` times, with seeds from `seed` up, and compare the word grids.

    The other parameters are those of `reconstruct`.

    >>> result, share = mrf_recon.agreement(hist)
    """
    if searches < 2:
        raise InputError(f"agreement needs 2 searches at least, not {searches}")
    model = as_model(model).with_form(**form)
    bag = model.bag(hist)
    results = [
        rebuild(model, bag, config, renderer, seed + k, threads, progress) for k in range(searches)
    ]
    best, *others = sorted(
        results, key=lambda result: result.solution.energy if result.solution else 0
    )
    return Agreement(best, np.mean([other.words == best.words for other in others], axis=0))
