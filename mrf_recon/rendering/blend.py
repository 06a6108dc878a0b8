"""Combine several estimates of one picture, band by band, and predict how good the result is.

Both are linear in a few signs of success, such as whether independent searches agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import expit

BANDS = 3
_BLURS = 0.02, 0.08  # the bands' limits, as shares of the picture's side


def resized(picture: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A picture at another size, in float32."""
    how = cv2.INTER_AREA if picture.size > shape[0] * shape[1] else cv2.INTER_CUBIC
    return cv2.resize(picture.astype(np.float32), (shape[1], shape[0]), interpolation=how)


def bands_of(pictures: Sequence[np.ndarray]) -> np.ndarray:
    """(BANDS × pictures, H, W): fine to coarse parts of each, at the size of the first."""
    shape, parts = pictures[0].shape, []
    for picture in pictures:
        sharp = resized(picture, shape)
        steps = [cv2.GaussianBlur(sharp, (0, 0), s * shape[1], sigmaY=s * shape[0]) for s in _BLURS]
        parts += list(-np.diff([sharp, *steps, np.zeros_like(sharp)], axis=0))
    bands = np.array(parts)
    return bands - bands.mean(axis=(1, 2), keepdims=True)


@dataclass(frozen=True, eq=False)
class Blend:
    """The coefficients for one kind of bag. Signs are standardised, and a 1 goes before them."""

    centre: np.ndarray  # (signs,)
    spread: np.ndarray  # (signs,)
    gates: np.ndarray  # (BANDS × pictures, 1 + signs): the weight of each band
    trust: np.ndarray  # (2, 1 + signs): logits of the XCORR of the result, and of the first picture

    def inputs(self, signs: np.ndarray) -> np.ndarray:
        """Signs far outside those that were learned from count as just outside."""
        standard = np.clip((signs - self.centre) / self.spread, -3, 3)
        return np.insert(standard, 0, 1, axis=-1)

    def picture(self, pictures: Sequence[np.ndarray], signs: np.ndarray) -> np.ndarray:
        """The blend. A lone picture stays as it is."""
        if len(pictures) == 1:
            return pictures[0]
        weights = np.maximum(self.gates @ self.inputs(signs), 0)
        image = np.tensordot(weights, bands_of(pictures), 1)
        image *= min(1, 1 / max(np.ptp(image), 1e-9))
        grey = np.clip(np.mean([p.mean() for p in pictures]), -image.min(), 1 - image.max())
        return np.clip(image + grey, 0, 1)

    def expected(self, signs: np.ndarray) -> tuple[float, float]:
        """The XCORR to expect of the blend, and of the first picture alone."""
        whole, first = expit(self.trust @ self.inputs(signs))
        return float(whole), float(first)
