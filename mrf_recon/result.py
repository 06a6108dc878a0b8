"""What `reconstruct` returns."""

import io
from dataclasses import dataclass, field

import numpy as np

from mrf_recon._utils.files import PathLike
from mrf_recon.features.images import save_picture, to_pillow
from mrf_recon.inference.solution import Solution


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """A picture rebuilt from a histogram. In a notebook it displays as the picture.

    Attributes
    ----------
    image : (H, W) floats in [0, 1].
    words : (rows, cols) vocabulary ids.
    solution : the solver's labelling, energy, bound, status and trace.
    plausible : false if the words fit together no better than random ones, as happens with a
        histogram from another vocabulary. The picture then means nothing.
    """

    image: np.ndarray = field(repr=False)
    words: np.ndarray = field(repr=False)
    solution: Solution
    plausible: bool = True

    def save(self, path: PathLike) -> None:
        """Write the picture, atomically, in the format that the suffix names."""
        save_picture(to_pillow(self.image), path)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        to_pillow(self.image).save(buffer, "PNG")
        return buffer.getvalue()
