"""How much a descriptor other than SIFT can show at best, which scales its confidence."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from mrf_recon.errors import InputError
from mrf_recon.evaluation.metrics import xcorr
from mrf_recon.evaluation.samples import sample_photos
from mrf_recon.models.model import Model

_SIFT = 0.85  # about the ceiling of the models on which confidence was calibrated
_UNKNOWN = 0.4  # between HOG's and SIFT's


def ceiling(model: Model, pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
    """The mean XCORR of pictures drawn from true word grids, each given with its photo."""
    return float(np.mean([xcorr(model.render(words), photo) for words, photo in pairs]))


@lru_cache(maxsize=1)
def relative_ceiling(model: Model) -> float:
    """From 0 to 1. Training records the ceiling; for older files the sample photos give it."""
    found = model.info.get("ceiling")
    if found is None:
        try:
            found = ceiling(model, ((model.words(p), model.prepare(p)) for p in sample_photos()))
        except InputError:  # it can't encode photos without its extractor
            found = _UNKNOWN
    return float(np.clip(found / _SIFT, 0, 1))
