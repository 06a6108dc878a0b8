"""Keep a few large folders from standing for all photos. A folder is usually a class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np


def _folders(paths: Sequence[Path]) -> np.ndarray:
    return np.unique([str(path.parent) for path in paths], return_inverse=True)[1]


def folder_weights(paths: Sequence[Path]) -> np.ndarray:
    """Each photo's weight, with mean 1. A large folder counts little more than the median one."""
    folder = _folders(paths)
    sizes = np.bincount(folder)[folder]
    weights = np.minimum(np.median(sizes) / sizes, 1) ** 0.75
    return np.asarray(weights / weights.mean())


def spread_over_folders(paths: Sequence[Path], seed: int) -> np.ndarray:
    """A random order of the photos that takes one from each folder in turn."""
    order = np.random.default_rng(seed).permutation(len(paths))
    folder = _folders(paths)[order]
    turn = np.empty(len(paths), np.int64)
    turn[np.argsort(folder, kind="stable")] = np.concatenate(
        [np.arange(n) for n in np.bincount(folder)]
    )
    return order[np.argsort(turn, kind="stable")]
