"""Histograms as people store them → whole counts."""

from typing import Any

import numpy as np
from scipy import sparse

from mrf_recon._utils.settings import unknown
from mrf_recon._utils.validation import first
from mrf_recon.errors import InputError

WEIGHTINGS = ("sqrt", "tfidf", "soft")


def as_vector(values: Any, length: int, what: str = "the histogram") -> np.ndarray:
    """A list, row, column or sparse row as a finite vector of this length, keeping its dtype."""
    if isinstance(values, InputError):  # an unusable row of a file
        raise values
    try:
        array: Any = values if sparse.issparse(values) else np.asarray(values)
    except ValueError as error:
        raise InputError(f"{what} is not an array of numbers") from error
    if array.dtype.kind not in "biuf" or not array.shape:
        raise InputError(
            f"{what} must be an array of real numbers, not {type(values).__name__} of {array.dtype}"
        )
    size = int(np.prod(array.shape))
    if size > max(array.shape):
        raise InputError(
            f"{what} has shape {array.shape}, not ({length},); for several, use reconstruct_many"
        )
    if size != length:
        pyramid = {5 * length: "(1, 2)", 21 * length: "(1, 2, 4)"}.get(size)
        cause = (
            f"if it is a spatial pyramid, give pyramid={pyramid}"
            if pyramid
            else "features from another vocabulary need a model trained for it"
        )
        raise InputError(f"{what} has length {size}, but the model expects {length}: {cause}")
    vector = (array.toarray() if sparse.issparse(array) else array).ravel()
    if not np.isfinite(vector).all():
        raise InputError(
            f"{what} holds a NaN, infinite or missing value, at {np.isfinite(vector).argmin()}"
        )
    return vector


def check_weighting(weighting: str | None, idf: Any, n_words: int) -> str | None:
    """The weighting's plain name, after checking that an idf comes with tf-idf and only then."""
    name = None if weighting is None else str(weighting).lower().replace("-", "").replace("_", "")
    if name is not None and name not in WEIGHTINGS:
        raise unknown("weighting", weighting, WEIGHTINGS)
    if (name == "tfidf") != (idf is not None):
        raise InputError("weighting 'tfidf' and the idf go together: give both or neither")
    if idf is not None and as_vector(idf, n_words, "the idf").min() < 0:
        raise InputError("the idf holds negative values")
    return name


def to_counts(
    cells: np.ndarray, totals: np.ndarray, weighting: str | None = None, idf: Any = None
) -> np.ndarray:
    """Whole counts for (cells, K) values whose rows stand for `totals` sites each.

    Each row may be scaled by any factor, which covers L1 and L2 norms and a pyramid's weights.
    """
    weighting = check_weighting(weighting, idf, cells.shape[1])
    if cells.min() < 0:
        raise InputError(f"the histogram holds a negative value, at {cells.argmin()}")
    if not cells.any():
        raise InputError("the histogram is empty: every value is 0")
    if (cell := first(~cells.any(axis=1))) is not None:
        raise InputError(f"cell {cell} of the pyramid is empty; check the order of the cells")
    values = cells.astype(np.float64)
    if weighting == "soft":
        return np.stack([apportion(row, total) for row, total in zip(values, totals, strict=True)])
    # Text keeps six decimals or five significant digits.
    precision = max(1e-4, 2 * float(np.finfo(cells.dtype).eps) if cells.dtype.kind == "f" else 0)
    slack = 2e-6 * min(1, 1e3 * values.max()) + precision * values
    if weighting == "sqrt":
        values, slack = values**2, 2 * values * slack
    elif weighting == "tfidf":
        weights = as_vector(idf, cells.shape[1], "the idf").astype(np.float64)
        if values[:, weights == 0].any():
            raise InputError("the histogram uses a word whose idf is 0; is this the right idf?")
        values, slack = (part / np.where(weights > 0, weights, 1) for part in (values, slack))
    elif (values == np.rint(values)).all():
        # A lone 1.0 is a flat image, normalised.
        lone = cells.dtype.kind == "f" and (values.sum(axis=1) == 1).all()
        # A pyramid's levels may have whole weights.
        excess = values.sum(axis=1) % totals if len(cells) > 1 else values.sum(axis=1) - totals
        if (cell := first((excess != 0) & (not lone))) is not None:
            where = f"cell {cell} of the pyramid" if len(cells) > 1 else "the histogram"
            raise InputError(
                f"{where} sums to {values[cell].sum():.0f}, but the model expects {totals[cell]}, "
                "one word a site: the grid or image size differs, or descriptors were dropped"
            )
    return np.stack([_recover(*row, weighting) for row in zip(values, slack, totals, strict=True)])


def apportion(weights: np.ndarray, total: int) -> np.ndarray:
    """Whole counts that sum to `total`, in proportion to `weights`, by largest remainder."""
    shares = weights / weights.max()
    shares = shares * (total / shares.sum())
    counts = shares.astype(np.int64)
    counts[np.argsort(counts - shares, kind="stable")[: total - counts.sum()]] += 1
    return counts


def _recover(
    values: np.ndarray, slack: np.ndarray, total: int, weighting: str | None
) -> np.ndarray:
    """The counts with this total of which `values` are a multiple, to within `slack`."""
    values, slack = values / values.max(), slack / values.max()
    counts = np.rint(values * (total / values.sum())).astype(np.int64)
    counts[values.argmax()] += total - counts.sum()  # rounding errors gather in the largest
    unit = values @ counts / (counts @ counts)
    if counts.min() >= 0 and (np.abs(values - unit * counts) <= slack).all():
        return counts
    causes = {
        None: "it may be square-rooted, tf-idf or soft-assigned (give weighting 'sqrt', 'tfidf' "
        "or 'soft'), saved with under six digits, or from a grid of another size",
        "sqrt": "it may not be square-rooted, or come from a grid of another size",
        "tfidf": "the idf may be another one, or 0 for a word in the image",
    }
    raise InputError(f"the histogram fits no whole counts that sum to {total}: {causes[weighting]}")
