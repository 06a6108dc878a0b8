"""Someone else's vocabulary, from a file, an array or a fitted k-means."""

import os
from pathlib import Path

import numpy as np
from scipy import sparse

from mrf_recon._utils import limits
from mrf_recon._utils.validation import expect
from mrf_recon.errors import InputError
from mrf_recon.formats.arrays import READERS, arrays_in, read_tree
from mrf_recon.formats.files import suffix_of
from mrf_recon.formats.histograms.read import read_matrix

_NAMES = ("vocab", "cent", "codebook", "dictionary", "words", "cluster")


def read_vocabulary(source: object) -> np.ndarray:
    """The centroids as a float matrix, still (K, D) or (D, K) as they were stored."""
    if isinstance(source, str | os.PathLike):
        source = _only_matrix(Path(source))
    elif hasattr(source, "fit"):
        if not hasattr(source, "cluster_centers_"):
            raise InputError(f"this {type(source).__name__} has no cluster_centers_; fit it first")
        source = source.cluster_centers_
    try:
        matrix = np.asarray(source)
    except ValueError as error:
        raise InputError("the vocabulary's rows differ in length") from error
    if matrix.ndim == 2:
        limits.check(
            "the vocabulary",
            max(matrix.shape),
            limits.VOCABULARY_WORDS,
            "words",
            18_000 * max(matrix.shape),
        )
    if min(expect("vocabulary", matrix, None, None)) < 2 or not np.ptp(matrix):
        raise InputError(
            f"a vocabulary needs two different words at least; this one is {matrix.shape}"
        )
    return np.array(matrix, np.float64 if matrix.dtype == np.float64 else np.float32)


def words_in(centroids: np.ndarray) -> int:
    """The number of words in a SIFT vocabulary that is stored either way round."""
    return int(len(centroids) if centroids.shape[1] == 128 else centroids.shape[1])


def _only_matrix(path: Path) -> np.ndarray:
    if suffix_of(path) not in READERS:
        return read_matrix(path)
    matrices = {
        name: array
        for name, array in arrays_in(read_tree(path))
        if array.ndim == 2 and min(array.shape) > 1 and not sparse.issparse(array)
    }
    named = [name for name in matrices if any(part in name.lower() for part in _NAMES)]
    if len(matrices) == 1 or len(named) == 1:
        return matrices[named[0] if named else next(iter(matrices))]
    held = f"several matrices ({', '.join(matrices)})" if matrices else "no matrix"
    raise InputError(f"{path} holds {held}; save the centroids alone, or name them 'vocabulary'")
