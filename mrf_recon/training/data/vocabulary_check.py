"""Check that someone else's vocabulary belongs to the descriptors that the recipe computes."""

import logging

import numpy as np

from mrf_recon.errors import InputError
from mrf_recon.features.descriptors import FROM_OPENCV, VLFEAT_ORDER
from mrf_recon.features.vocabulary import nearest_words

log = logging.getLogger("mrf_recon")

# kornia stores orientation first, with y down: entry k is OpenCV's index for its bin k.
_KORNIA_ORDER = VLFEAT_ORDER.reshape(16, 8).T.ravel()


def misfit(sample: np.ndarray, vocabulary: np.ndarray) -> float:
    """The share of the descriptors' variance that quantising them loses."""
    error = sample - vocabulary[nearest_words(sample, vocabulary, exact=False)]
    return float(np.square(error).sum(axis=1).mean() / max(sample.var(axis=0).sum(), 1e-30))


def fit_vocabulary(
    stored: np.ndarray, sample: np.ndarray, convention: str
) -> tuple[np.ndarray, float]:
    """The (K, D) vocabulary from a (K, D) or (D, K) one, with its `misfit`; or the likely fault."""
    size = sample.shape[1]
    options = [v for v in (stored, stored.T) if v.shape[1] == size]
    if not options:
        raise InputError(
            f"the vocabulary is {stored.shape[0]}×{stored.shape[1]}, but {convention} descriptors "
            f"have {size} values: state the descriptor and geometry that made it in the recipe"
        )
    vocabulary = np.ascontiguousarray(min(options, key=lambda v: misfit(sample, v)))
    error = misfit(sample, vocabulary)
    cause = _scale_fault(sample, vocabulary, convention) or _order_fault(
        sample, vocabulary, convention, error
    )
    if cause:
        raise InputError(f"the vocabulary does not fit {convention} descriptors: {cause}")
    log.info(
        "vocabulary: %d words; quantising loses %.0f%% of the variance",
        len(vocabulary),
        100 * error,
    )
    return vocabulary, error


def _length(rows: np.ndarray) -> float:
    lengths = np.linalg.norm(rows, axis=1)
    return float(np.median(lengths[lengths > 0])) if lengths.any() else 0.0


def _scale_fault(sample: np.ndarray, vocabulary: np.ndarray, convention: str) -> str | None:
    theirs, ours = _length(vocabulary), _length(sample)
    # A centroid is a mean, so it is somewhat shorter than its descriptors.
    if 0.55 * ours < theirs < 1.25 * ours:
        return None
    cause = f"its centroids have length {theirs:.3g} and the descriptors {ours:.3g}"
    if convention in ("opencv", "vlfeat") and 0.5 < theirs < 1.3:
        return f'{cause}. For RootSIFT set descriptor = "rootsift"; if not, multiply it by 512'
    if convention == "rootsift" and 280 < theirs < 640:
        return f'{cause}. That is the scale of plain SIFT: set descriptor = "opencv" or "vlfeat"'
    return f"{cause}, so it was made on another scale"


def _order_fault(
    sample: np.ndarray, vocabulary: np.ndarray, convention: str, error: float
) -> str | None:
    rivals: dict[str, np.ndarray] = {}
    if convention in FROM_OPENCV:
        mirrored = sample[:, VLFEAT_ORDER]
        advice = {
            "opencv": 'VLFeat\'s order (y down): set descriptor = "vlfeat"',
            "vlfeat": 'OpenCV\'s order (y up): set descriptor = "opencv"',
            "rootsift": "VLFeat's order (y down): reorder it, or train with your own extractor",
        }
        rivals[f"its bins seem to be in {advice[convention]}"] = mirrored
        upright = mirrored if convention == "vlfeat" else sample
        rivals["its bins seem to be in kornia's order: train with your own extractor"] = upright[
            :, _KORNIA_ORDER
        ]
    if convention == "rootsift":
        plain = sample**2 / np.maximum(np.linalg.norm(sample**2, axis=1, keepdims=True), 1e-12)
        rivals[
            'it seems to be unit-length SIFT: multiply it by 512 and set descriptor = "opencv"'
        ] = plain
    errors = {cause: misfit(other, vocabulary) for cause, other in rivals.items()}
    if errors and min(errors.values()) < 0.97 * error:
        return min(errors, key=errors.__getitem__)
    shuffled = sample[:, np.random.default_rng(0).permutation(sample.shape[1])]
    if error > 0.92 * misfit(shuffled, vocabulary):
        return "it fits no better than with shuffled bins, so their order or the descriptor differs"
    return None
