"""Write histograms."""

import json
from pathlib import Path

import numpy as np

from mrf_recon._utils.files import PathLike
from mrf_recon._utils.outputs import atomic_write
from mrf_recon._utils.settings import unknown

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}


def check_histogram_suffix(path: PathLike) -> str:
    """The lower-case suffix of a file that `write_histograms` can write."""
    suffix, valid = Path(path).suffix.lower(), [".npy", ".json", *_SEPARATORS]
    if suffix not in valid:
        raise unknown("histogram suffix", suffix, valid)
    return suffix


def write_histograms(histograms: np.ndarray, path: PathLike) -> None:
    """Write (K,) or (N, K) values as .npy, .json, .csv, .tsv or .txt."""
    suffix = check_histogram_suffix(path)
    with atomic_write(path) as stream:
        if suffix == ".npy":
            np.save(stream, histograms)
        elif suffix == ".json":
            stream.write(json.dumps(histograms.tolist()).encode())
        else:
            np.savetxt(stream, np.atleast_2d(histograms), "%.10g", _SEPARATORS[suffix])
