"""The straight line: image → histogram → MRF → solution → word grid → image."""

import warnings
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from mrf_recon._utils.validation import check_seed
from mrf_recon.errors import InputError
from mrf_recon.features.bag import Bag
from mrf_recon.features.coding import Form
from mrf_recon.features.images import ImageLike
from mrf_recon.features.opaque import OpaqueFeatures
from mrf_recon.inference.registry import ConfigLike, read_config
from mrf_recon.inference.solution import Interrupted
from mrf_recon.models.drawing import Drawing, draw, observe
from mrf_recon.models.estimators.estimate import Observation
from mrf_recon.models.loading import ModelLike, as_model
from mrf_recon.models.model import Model
from mrf_recon.models.search import Callback, Search, Solving
from mrf_recon.models.trust import trust_of
from mrf_recon.result import Arranged, Reconstruction

MISMATCH = (
    "these words fit together no better than random ones, so the picture means nothing; "
    "a histogram from another vocabulary needs a model made for that vocabulary, with 'adapt'"
)


class VocabularyWarning(UserWarning):
    """A histogram seems to come from another vocabulary than the model's."""


def encode(image: ImageLike, model: ModelLike = None, **form: Unpack[Form]) -> np.ndarray:
    """The (K,) word counts of an image file, or of a grey, RGB or RGBA array.

    With a pyramid, the counts of every cell of every level, end to end. `form` is as in
    `reconstruct`, and an adapted model follows its own pipeline.

    >>> mrf_recon.encode("cup.jpg", pyramid=(1, 2, 4)).shape
    (105000,)
    """
    return as_model(model).with_form(**form).word_features.encode(image)


def reconstruct(
    hist: ArrayLike,
    model: ModelLike = None,
    config: ConfigLike = None,
    renderer: str | None = None,
    seed: int = 0,
    *,
    threads: int | None = None,
    progress: bool = False,
    callback: Callback | None = None,
    **form: Unpack[Form],
) -> Reconstruction:
    """Turn a bag-of-visual-words histogram back into a picture.

    Parameters
    ----------
    hist : counts, or L1- or L2-normalised counts, as an array, list or sparse row.
    model : a `Model` or its file; by default the bundled one.
    config : a solver or preset name, a TOML file or a mapping. The picture then shows that
        solver's labelling. By default the network infers an adapted model's, and "hybrid" those on
        a model's own grid.
    renderer : draws the labelling. "decoder" is faithful and grey, and blurred where searches
        disagree. "photo" is sharp and in colour, by guessing. "hoggles" is the paper's. By default
        the network draws what it infers, and "decoder" what a solver finds.
    seed, threads, progress : as in `solve`.
    callback : called as `callback(words, energy)` with each better (rows, cols) grid of word ids.
        The last is the result's.

    The rest say how the vector is stored, if the model does not remember it:

    pyramid : its levels in the order stored, such as (1, 2, 4). A level may be (rows, columns).
    cell_order : "rows" or "columns". By default it is worked out from each vector.
    storage : "cells", "words" or "words overall". With two levels or more it is worked out.
    weighting : "sqrt", "tfidf" (with `idf`), "binary" or "soft", for values that aren't counts.
    mean, scale : of z-scores.
    size : the photo's (height, width), for an adapted model.

    Ctrl-C raises `Interrupted`, whose `result` is the best reconstruction so far.

    >>> result = mrf_recon.reconstruct(hist)
    >>> result.save("cup.png")
    >>> print(result.trust)
    """
    model = as_model(model).with_form(**form)
    result = rebuild(model, hist, Solving(config, seed, threads, progress, callback), renderer)
    warn_if_implausible(model, result)
    return result


def warn_if_implausible(model: Model, result: Reconstruction) -> None:
    """Issue a `VocabularyWarning`, on behalf of the caller, if the picture means nothing."""
    if result.plausible is False:
        message = (
            MISMATCH if model.terms else "this vector is unlike those that the model learned from"
        )
        warnings.warn(message, VocabularyWarning, stacklevel=3)


def check_settings(model: Model, config: ConfigLike, renderer: str | None, seed: int) -> None:
    """Refuse, before any work, settings that are wrong or that the model can't use."""
    check_seed(seed)
    settings = read_config(config)
    if not isinstance(model.features, OpaqueFeatures):
        model.renderer_name(renderer)
    elif settings != read_config(None) or renderer is not None:
        raise InputError("this model draws straight from the vector, with no solver or renderer")


def rebuild(
    model: Model, evidence: ArrayLike | Bag, solving: Solving, renderer: str | None = None
) -> Reconstruction:
    """`reconstruct` for a stored vector or a bag, without its warning."""
    check_settings(model, solving.config, renderer, solving.seed)
    if solving.threads is not None and solving.threads < 1:
        raise InputError(f"threads must be at least 1, not {solving.threads}")
    if solving.callback is not None and not callable(solving.callback):
        raise InputError(
            f"callback must be a function of words and energy, not {solving.callback!r}"
        )
    if solving.callback is not None and isinstance(model.features, OpaqueFeatures):
        raise InputError("this model draws straight from the vector, with no search to follow")
    observation = observe(model, evidence)
    return result_of(model, observation, draw(model, observation, solving, renderer))


def result_of(model: Model, observation: Observation, drawing: Drawing) -> Reconstruction:
    """A drawing with its confidence. If Ctrl-C cut the search short, `Interrupted` carries it."""
    labelling, image = drawing.labelling, drawing.picture.astype(np.float64)
    trust = trust_of(model, observation, drawing)
    if labelling is None:
        return Reconstruction(image, trust)
    if isinstance(labelling, Search):  # its problem is too large to keep
        result = Reconstruction(image, trust, Arranged(labelling.words, labelling.solution))
    else:
        result = Reconstruction(image, trust, labelling)
    if labelling.status == "interrupted":
        raise Interrupted(result)
    return result
