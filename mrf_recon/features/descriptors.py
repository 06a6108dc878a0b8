"""The descriptor conventions: a resized grey image → one vector a site."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import cv2
import numpy as np

from mrf_recon.errors import InputError
from mrf_recon.features.conventions import NAMED, Convention
from mrf_recon.features.geometry import Geometry
from mrf_recon.features.sift import Gradients

Name = Literal["opencv", "vlfeat", "rootsift", "opencv-y-down", "hog", "custom"]
Extractor = Callable[[np.ndarray], np.ndarray]

SIFT = {name: NAMED[name] for name in ("opencv", "vlfeat", "rootsift")}
SIFT["opencv-y-down"] = Convention(order=NAMED["vlfeat"].order)


@dataclass(frozen=True)
class Descriptor:
    """A convention on a geometry. "custom" calls `extractor`, which no model file can store."""

    convention: Name = "opencv"
    geometry: Geometry = field(default_factory=Geometry)
    extractor: Extractor | None = field(default=None, metadata={"stored": False})

    def __post_init__(self) -> None:
        if self.convention == "hog" and self.geometry.window % self.geometry.step:
            raise InputError("HOG cells are `step` px wide, so window must be a multiple of step")

    def __call__(self, grey: np.ndarray) -> np.ndarray:
        """(sites, D) float32, sites row by row."""
        if self.convention == "custom":
            return self._custom(grey)
        if self.convention == "hog":
            return self._hog(grey)
        if self.convention == "vlfeat":
            return self._vlfeat(grey)
        return SIFT[self.convention].stored(self._sift(grey) / 512)

    def sift_centres(self) -> tuple[np.ndarray, np.ndarray]:
        """The y and the x of the SIFT windows' centres."""
        # vl_dsift puts the middle of the first cell on pixel 0, half a cell before ours.
        shift = self.geometry.window / 8 if self.convention == "vlfeat" else 0
        return self.geometry.centres(0) - shift, self.geometry.centres(1) - shift

    def _vlfeat(self, grey: np.ndarray) -> np.ndarray:
        found = Gradients(grey, "vlfeat").describe(*self.sift_centres(), self.geometry.window)
        return SIFT["vlfeat"].stored(found.reshape(-1, 128))

    def _sift(self, grey: np.ndarray) -> np.ndarray:
        # A window spans 6 × the keypoint size. The default angle, −1, is not upright.
        keypoints = [
            cv2.KeyPoint(float(x), float(y), self.geometry.window / 6, 0)
            for y in self.geometry.centres(0)
            for x in self.geometry.centres(1)
        ]
        return np.asarray(cv2.SIFT.create().compute(grey, keypoints)[1], np.float32)

    def _hog(self, grey: np.ndarray) -> np.ndarray:
        from skimage.feature import hog

        step = self.geometry.step
        cells = self.geometry.window // step
        blocks = hog(grey, 9, (step, step), (cells, cells), block_norm="L2-Hys")
        return blocks.reshape(self.geometry.sites, -1).astype(np.float32)

    def _custom(self, grey: np.ndarray) -> np.ndarray:
        if self.extractor is None:
            raise InputError(
                "this model was trained on your own features, so it can't encode images by itself: "
                "give it histograms, or use load_model(path, extractor=your_function)"
            )
        vectors = np.asarray(self.extractor(grey), np.float32)
        (rows, cols), sites = self.geometry.shape, self.geometry.sites
        if vectors.shape[:-1] not in ((sites,), (rows, cols)):
            raise InputError(
                f"the extractor returned shape {vectors.shape}; "
                f"expected ({sites}, D) or ({rows}, {cols}, D)"
            )
        if not np.isfinite(vectors).all():
            raise InputError("the extractor returned NaN or infinite values")
        return vectors.reshape(sites, -1)
