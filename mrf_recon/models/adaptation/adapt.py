"""A model for someone else's dense SIFT pipeline, with no training."""

import dataclasses
import logging
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from mrf_recon.errors import InputError
from mrf_recon.evaluation.metrics import xcorr
from mrf_recon.evaluation.samples import evenly
from mrf_recon.features.coding import Coding, Form, check_form
from mrf_recon.features.conventions import (
    identify,
    sift_rows,
)
from mrf_recon.features.counts import as_vector
from mrf_recon.features.dense import DenseFeatures, as_size
from mrf_recon.features.images import ImageLike, load_grey, resized
from mrf_recon.features.sampling import Sampling
from mrf_recon.formats.vocabulary import read_vocabulary
from mrf_recon.models.adaptation.examples import (
    Example,
)
from mrf_recon.models.adaptation.samplings import Stated
from mrf_recon.models.adaptation.transfer import (
    carried_model,
    reference_words,
    repeat_odds,
)
from mrf_recon.models.adaptation.verification import features_of_examples
from mrf_recon.models.confidence import shift_to_match
from mrf_recon.models.drawing import draw, observe
from mrf_recon.models.model import Model
from mrf_recon.models.search import Solving
from mrf_recon.models.trust import confidence_logit

Pairs = Iterable[tuple[ImageLike, ArrayLike]] | Mapping[str, ArrayLike]
_RECONSTRUCTED = 6  # examples that set an approximate model's confidence
_ASSUMED = (
    "\nassumed     the order of the bins: a vocabulary alone can't show it, and a wrong one gives"
    "\n            negative or transposed reconstructions; an example photo would settle it"
)


def adapt(
    vocabulary: object,
    *,
    window: float | Sequence[float] | None = None,
    step: float | None = None,
    start: float | None = None,
    descriptor: str | None = None,
    examples: Pairs | None = None,
    progress: bool = True,
    **form: Unpack[Form],
) -> Model:
    """A model for the vectors of a dense SIFT pipeline. It takes seconds, and needs no photos.

    Parameters
    ----------
    vocabulary : the centroids, (K, 128) or (128, K): an array, a file or a fitted k-means.
    window : the descriptor's side in the photos' pixels, or one for each scale. It is 6 × OpenCV's
        keypoint size, 4 × VLFeat's bin size, or Lazebnik's patch size.
    step : the distance between windows.
    start : the first window's centre. By default it is where the library puts it; for OpenCV, the
        vocabulary shows whether that is pixel 0 or half a window in.
    descriptor : "opencv", "vlfeat", "lazebnik" or "rootsift"; by default the one that fits.
    examples : a few pairs of a photo and its stored vector. Whatever is not stated is then worked
        out from them, and settings that they contradict are refused. If no pipeline reproduces
        them, the simplest that comes close is used, and called approximate.
    progress : print the pipeline, and what was checked or assumed.
    form : as in `reconstruct`. Here `size` is the one to which every photo is resized.

    >>> model = mrf_recon.adapt(kmeans, window=48, step=8, pyramid=(1, 2, 4))
    >>> model = mrf_recon.adapt("dictionary.mat", examples=[("a.jpg", vector_a)])
    >>> mrf_recon.reconstruct(vector_b, model).save("b.png")
    """
    check_form(form)
    given = [] if window is None else list(window) if np.iterable(window) else [window]
    lengths = [*given, *([] if step is None else [step]), 1 if start in (None, 0) else start]
    if not all(isinstance(n, numbers.Real) and 0 < n <= 4096 for n in lengths):
        raise InputError("window, step and start are lengths in pixels, up to 4096")
    size = form.get("size")
    stated = Stated(
        None,
        tuple(sorted(map(float, given))) or None,
        step,
        start,
        None if size is None else as_size(size),
    )
    reference = reference_words()
    centroids = sift_rows(read_vocabulary(vocabulary), reference[::2])
    if examples is None:
        features, checked = _as_stated(centroids, reference, descriptor, stated, form), _ASSUMED
    else:
        pairs = _examples(examples)
        pipeline = features_of_examples(centroids, reference, descriptor, stated, form, pairs)
        features = dataclasses.replace(pipeline.features, bins_assumed=False)
        checked = pipeline.report
    plain = features.convention.plain(centroids)
    model = carried_model(dataclasses.replace(features, repeats=repeat_odds(plain)))
    found = "\n".join(f"{name:12}{text}" for name, text in describe(features).items()) + checked
    if progress:
        print(found)
    else:
        logging.getLogger("mrf_recon").info("%s", found)
    model = dataclasses.replace(model, info={"found": found})
    if examples is not None and pipeline.approximate:
        return dataclasses.replace(model, confidence_shift=_shift_by_examples(model, pairs))
    return model


def _shift_by_examples(model: Model, examples: list[Example]) -> float:
    """How much lower the confidence must be to fit the examples' own reconstructions.

    A few examples that happen to come out well say little about other photos, so it never rises.
    """
    logits, scores = [], []
    for example in evenly(examples, _RECONSTRUCTED):
        drawing = draw(model, observe(model, example.vector), Solving(), None)
        logits.append(confidence_logit(model, drawing))
        scores.append(xcorr(drawing.picture, resized(example.grey, drawing.picture.shape)))
    return min(shift_to_match(logits, scores), 0)


def describe(features: DenseFeatures) -> dict[str, str]:
    """A pipeline in words."""
    return {
        "descriptor": f"{features.convention}, {len(features.vocabulary)} words",
        "sampling": str(features.sampling),
        "vector": str(features.coding),
    }


def _examples(pairs: Pairs) -> list[Example]:
    listed = list(pairs.items() if isinstance(pairs, Mapping) else pairs)
    if not listed or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in listed):
        raise InputError("examples is a list of pairs, such as [('a.jpg', vector_a)]")
    return [
        Example(
            str(photo) if isinstance(photo, str | os.PathLike) else f"example {k}",
            load_grey(photo),
            as_vector(vector, "an example vector", block=True),
        )
        for k, (photo, vector) in enumerate(listed)
    ]


def _as_stated(
    centroids: np.ndarray, reference: np.ndarray, descriptor: str | None, stated: Stated, form: Form
) -> DenseFeatures:
    convention = identify(centroids, reference, descriptor)
    if stated.windows is None or stated.step is None:
        raise InputError("give the window and the step, or an example photo with its stored vector")
    widest, start, library = max(stated.windows), stated.start, convention.library
    centred = start is None and library == "lazebnik"
    if start is None and library == "opencv":
        start = (
            0
            if _overhangs(convention.plain(centroids), stated.size is not None)
            else float(np.median(stated.windows)) / 2
        )
    elif start is None:
        start = 0.375 * widest if library == "vlfeat" else widest / 2 - 0.5
    stop = max(start + (library != "opencv"), 1)
    return DenseFeatures(
        vocabulary=centroids,
        coding=Coding().amended(form, len(centroids)),
        convention=convention,
        sampling=Sampling(stated.windows, stated.step, start, stop, centred, stated.size),
        repeats=np.ones(len(centroids)),
        start_known=stated.start is not None or library != "opencv",
    )


def _overhangs(plain: np.ndarray, fixed_size: bool) -> bool:
    """Whether the windows seem to start at pixel 0, as they mostly do if photos keep their size.

    Such windows give words in which an edge runs towards the left or top side and stops dead.
    They are 5% to 7% of such a vocabulary, and 1% to 4% of others.
    """
    energy = np.square(plain).reshape(-1, 4, 4, 8)
    left, top = energy, np.roll(energy.swapaxes(1, 2), 2, axis=3)
    cut = [
        (side[:, :, 0].sum(axis=(1, 2)) < 0.03 * side.sum(axis=(1, 2, 3)))
        & (side[:, :, 1, 2::4].sum(axis=(1, 2)) > side[:, :, 1, 0::4].sum(axis=(1, 2)))
        for side in (left, top)
    ]
    return bool(np.mean(cut) > (0.043 if fixed_size else 0.03 if len(plain) >= 100 else -1))
