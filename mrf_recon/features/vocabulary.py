"""Descriptors → words."""

from typing import Any

import numpy as np

_BLOCK = 1_280_000  # distances held at once


def nearest_words(
    descriptors: np.ndarray, vocabulary: np.ndarray, exact: bool = True
) -> np.ndarray:
    """The id of each descriptor's nearest centroid, by Euclidean distance.

    With `exact=False` the distances are float32, which is twice as fast and can flip a near tie.
    """
    dtype: Any = np.float64 if exact else np.float32
    centroids = np.asarray(vocabulary, dtype)
    half_norms = np.einsum("kd,kd->k", centroids, centroids) / 2
    words = np.empty(len(descriptors), np.int64)
    rows = max(64, _BLOCK // len(centroids))
    for start in range(0, len(descriptors), rows):
        scores = descriptors[start : start + rows].astype(dtype) @ centroids.T
        scores -= half_norms
        words[start : start + rows] = scores.argmax(axis=1)
    return words
