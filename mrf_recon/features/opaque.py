"""Vectors of which nothing is known but their length."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mrf_recon.errors import InputError
from mrf_recon.features.coding import Form
from mrf_recon.features.counts import as_vector


@dataclass(frozen=True)
class OpaqueFeatures:
    """The features of a model that learned from pairs of vector and photo alone."""

    length: int

    def __str__(self) -> str:
        return f"stored vectors of length {self.length}"

    def amended(self, form: Form) -> "OpaqueFeatures":
        """Nothing can be stated: the vectors must be as they were in training."""
        if stated := [name for name, value in form.items() if value is not None]:
            raise InputError(
                f"{stated[0]} can't apply: this model takes vectors as they were in training"
            )
        return self

    def vector(self, values: ArrayLike) -> np.ndarray:
        """A checked vector."""
        vector = as_vector(values, "the vector", block=True)
        if len(vector) != self.length:
            raise InputError(
                f"the vector has length {len(vector)}, but the model learned from {self.length}"
            )
        if np.abs(vector).max() > 1e15:
            raise InputError("the vector holds values beyond 1e15")
        return vector.astype(np.float64)
