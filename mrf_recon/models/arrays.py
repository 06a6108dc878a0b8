"""The check that every array of a model goes through."""

import numpy as np

from mrf_recon.errors import InputError


def expect(name: str, array: np.ndarray, *shape: int | None) -> tuple[int, ...]:
    """Return the shape of a finite, numeric array that matches `shape`; None matches any size."""
    if array.ndim != len(shape) or any(
        wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise InputError(f"the {name} array has shape {array.shape}, not ({wanted})")
    if array.dtype.kind not in "iuf" or not array.size or not np.isfinite(array).all():
        raise InputError(f"the {name} array must hold finite numbers")
    return array.shape
