"""Draw straight from a stored vector, whatever made it."""

from dataclasses import dataclass

import numpy as np

from mrf_recon._utils.threads import one_blas_thread
from mrf_recon.models.confidence import Calibrator

SIDE = 32  # px; a vector says nothing finer
CONTRAST = 0.25  # a photo's usual standard deviation
Layers = tuple[np.ndarray, ...]  # each with its bias as the last row


@dataclass(frozen=True, eq=False)
class Projection:
    """Evens out a vector's values, and keeps its principal components."""

    power: float
    centre: np.ndarray  # (D + 1,); the last is for the logarithm of the vector's length
    spread: np.ndarray
    axes: np.ndarray  # (D + 1, P)
    variances: np.ndarray  # (P + 1,); the last is for all that the axes leave

    @staticmethod
    def evened(vectors: np.ndarray, power: float) -> np.ndarray:
        """(N, D + 1): rows of unit length, and the logarithm of the length that they had."""
        rows = (np.sign(vectors) * np.abs(vectors) ** power).astype(np.float32)
        lengths = np.linalg.norm(rows, axis=1, keepdims=True)
        usable = np.where(lengths > 0, lengths, 1)
        return np.hstack([rows / usable, 0.05 * np.log(usable)])

    def __call__(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(N, P) components, and (N,) how unusual each vector is."""
        rows = (self.evened(vectors, self.power) - self.centre) / self.spread
        inside = rows @ self.axes.astype(np.float32)
        outside = np.square(rows).sum(axis=1) - np.square(inside).sum(axis=1)
        squares = np.c_[np.square(inside), np.maximum(outside, 0)] / self.variances
        return inside, np.log(squares[:, :-1].mean(axis=1) + squares[:, -1] + 1e-9)


def log_contrast(standard: np.ndarray) -> np.ndarray:
    """(N,) of estimates of standardised pictures. It is 0 for one as bold as a photo."""
    return np.minimum(np.log(standard.std(axis=1) + 0.01), 0)


def forward(layers: Layers, x: np.ndarray) -> np.ndarray:
    """A perceptron whose last layer also sees the input."""
    hidden = x
    for matrix in layers[:-1]:
        hidden = np.maximum(hidden @ matrix[:-1].astype(np.float32) + matrix[-1], 0)
    return np.hstack([x, hidden]) @ layers[-1][:-1].astype(np.float32) + layers[-1][-1]


@dataclass(frozen=True, eq=False)
class Direct:
    """A weighted sum of regressions from a vector to a picture's principal components.

    It holds no training vector or photo. `usual` bounds how unusual held-out vectors were, and is
    None if shuffled ones were no more so.
    """

    projection: Projection
    methods: tuple[Layers, ...]
    weights: tuple[float, ...]
    mean: np.ndarray  # (SIDE²,), of pictures with mean 0 and variance 1
    basis: np.ndarray  # (components, SIDE²)
    grey: float
    size: tuple[int, int]
    calibrator: Calibrator
    usual: float | None = None

    def standard(self, vectors: np.ndarray) -> np.ndarray:
        """(N, SIDE²) estimates of the standardised pictures."""
        with one_blas_thread():
            x = self.projection(vectors)[0]
            parts = [w * forward(m, x) for w, m in zip(self.weights, self.methods, strict=True)]
            return (
                self.mean + np.sum(parts, axis=0) @ self.basis
                if parts
                else np.tile(self.mean, (len(x), 1))
            )

    def plausibility(self, vector: np.ndarray) -> bool | None:
        """Whether the vector is like those of the training; None if the check can't tell."""
        if not vector.any():
            return False
        return (
            None if self.usual is None else bool(self.projection(vector[None])[1][0] <= self.usual)
        )
