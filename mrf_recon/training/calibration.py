"""Fit a `Blend` to reconstructions whose photos are known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from mrf_recon.models.sketch import Sketch
from mrf_recon.rendering.blend import BANDS, Blend, bands_of, resized

_CONTRAST = 0.25  # a photo's usual standard deviation


class Trial(NamedTuple):
    """One reconstruction's signs, and its bands' products with each other and with the photo."""

    signs: np.ndarray
    gram: np.ndarray
    match: np.ndarray

    @classmethod
    def of(cls, sketch: Sketch, photo: np.ndarray) -> "Trial":
        """Compare a sketch with its photo."""
        bands = bands_of(sketch.pictures).reshape(BANDS * len(sketch.pictures), -1).astype("f8")
        target = resized(photo, sketch.pictures[0].shape).ravel()
        target = (target - target.mean()) / (target.std() + 1e-6)
        return cls(sketch.signs, bands @ bands.T / len(target), bands @ target / len(target))

    def xcorr(self, weights: np.ndarray) -> float:
        """The score of the bands under these weights."""
        return float(weights @ self.match / np.sqrt(weights @ self.gram @ weights + 1e-12))

    def alone(self, picture: int) -> float:
        """The score of one of the pictures."""
        return self.xcorr(np.arange(len(self.match)) // BANDS == picture)


def blended(blend: Blend, trials: Sequence[Trial]) -> np.ndarray:
    """Each trial's XCORR under a blend."""
    if len(blend.gates) == BANDS:
        return np.array([trial.alone(0) for trial in trials])
    return np.array([t.xcorr(np.maximum(blend.gates @ blend.inputs(t.signs), 0)) for t in trials])


def fit_blend(trials: Sequence[Trial], prior: Blend | None = None) -> Blend:
    """Least squares for the gates, then for the logits. Both stay near `prior`'s, or near 0."""
    signs, grams, matches = map(np.array, zip(*trials, strict=True))
    shape = matches.shape[1], 1 + signs.shape[1]
    gates, trust = np.zeros(shape), np.zeros((2, shape[1]))
    blend = Blend(signs.mean(axis=0), signs.std(axis=0) + 1e-6, gates, trust)
    if prior is not None:
        gates[: len(prior.gates)], trust[:] = prior.gates, prior.trust
        blend = Blend(prior.centre, prior.spread, gates, trust)
    inputs = blend.inputs(signs)
    # The constant terms are free. The slopes are held as firmly as by so many more trials.
    firmness = np.r_[1.0, np.full(shape[1] - 1, 100.0 if prior is None else 300.0)]

    normal = np.einsum("nab,ni,nj->aibj", grams, inputs, inputs, optimize=True).reshape(
        gates.size, -1
    )
    ridge = np.outer(grams.mean(axis=0).diagonal() + 1e-9, firmness).ravel()
    wanted = _CONTRAST * (matches.T @ inputs).ravel() + ridge * gates.ravel()
    gates[:] = np.linalg.solve(normal + np.diag(ridge), wanted).reshape(shape)

    for row, scores in zip(
        trust, (blended(blend, trials), [t.alone(0) for t in trials]), strict=True
    ):
        row[:] = fit_logits(inputs, np.array(scores), row, firmness / 20)
    return blend


def fit_logits(
    inputs: np.ndarray, scores: np.ndarray, prior: np.ndarray, firmness: np.ndarray
) -> np.ndarray:
    """Coefficients near `prior` for which expit(inputs @ them) is nearest the scores."""

    def errors(row: np.ndarray) -> np.ndarray:
        return np.r_[expit(inputs @ row) - scores, 0.2 * np.sqrt(firmness) * (row - prior)]

    return np.asarray(least_squares(errors, prior).x)
