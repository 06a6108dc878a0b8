"""Upright dense SIFT as OpenCV, VLFeat and Lazebnik's code compute it.

All three pool eight planes of oriented gradients with weights that are a product of one function
of y and one of x, so a whole grid of descriptors is two matrix products. Results here are always
in OpenCV's order, `(4y + x) × 8 + a` with y up, and have length 1 or less.
"""

from typing import Literal

import cv2
import numpy as np

Library = Literal["opencv", "vlfeat", "lazebnik"]
LIBRARIES: tuple[Library, ...] = ("opencv", "vlfeat", "lazebnik")
OPENCV_BLUR = (1.6**2 - 0.5**2) ** 0.5  # it takes a photo's own blur to be 0.5, and makes it 1.6
# Where each value of a descriptor comes from, in the mirror image and in the negative.
_VALUES, _BINS = np.arange(128).reshape(4, 4, 8), np.arange(8)
MIRRORED_ORDER = _VALUES[:, ::-1, (4 - _BINS) % 8].ravel()
NEGATIVE_ORDER = _VALUES[:, :, (4 + _BINS) % 8].ravel()


class Gradients:
    """One photo's gradient planes, from which any grid of windows can be described."""

    def __init__(self, grey: np.ndarray, library: Library, blur: float = 0.0) -> None:
        """`blur` is the σ of any smoothing that the pipeline does before the library's own."""
        self.library = library
        image: np.ndarray = grey.astype(np.float32) / 255
        if blur:
            image = cv2.GaussianBlur(image, (0, 0), blur, borderType=cv2.BORDER_REPLICATE)
        down, right = _derivatives(image, library)
        length = np.hypot(down, right)
        angle = np.arctan2(-down, right) * np.float32(4 / np.pi)
        self.planes = np.empty((len(image), 8, image.shape[1]), np.float32)
        for a in range(8):
            apart = np.abs(angle - (a if a <= 4 else a - 8))
            apart = np.minimum(apart, 8 - apart)
            if library == "lazebnik":
                share = np.maximum(np.cos(apart * np.float32(np.pi / 4)), 0) ** 9
            else:
                share = np.maximum(1 - apart, 0)
            self.planes[:, a] = length * share

    def describe(self, ys: np.ndarray, xs: np.ndarray, window: float) -> np.ndarray:
        """(len(ys), len(xs), 128) descriptors of the windows with these centres."""
        height, _, width = self.planes.shape
        rows = cell_weights(ys, height, window, self.library) @ self.planes.reshape(height, -1)
        pooled = rows.reshape(-1, width) @ cell_weights(xs, width, window, self.library).T
        pooled = pooled.reshape(len(ys), 4, 8, len(xs), 4).transpose(0, 3, 1, 4, 2)
        raw = pooled.reshape(len(ys), len(xs), 128)
        length = np.linalg.norm(raw, axis=2, keepdims=True)
        clipped = np.minimum(raw / np.maximum(length, 1e-6), 0.2)
        unit = clipped / np.maximum(np.linalg.norm(clipped, axis=2, keepdims=True), 1e-6)
        # Lazebnik's code leaves faint windows as they are.
        return np.where(length > 1, unit, raw) if self.library == "lazebnik" else unit


def cell_weights(centres: np.ndarray, size: int, window: float, library: Library) -> np.ndarray:
    """(4 × centres, size): how much each pixel of one axis adds to each cell of each window."""
    cell, margin = window / 4, int(window) if library == "vlfeat" else 0
    offset = (np.arange(-margin, size + margin) - np.reshape(centres, (-1, 1, 1))) / cell
    weights = np.maximum(1 - np.abs(offset - (np.arange(4)[:, None] - 1.5)), 0)
    weights *= np.abs(offset) <= 2 if library == "lazebnik" else np.exp(-(offset**2) / 8)
    if margin:  # VLFeat repeats the outermost gradients beyond the edge
        weights = np.add.reduceat(weights, np.r_[0, margin + 1 : margin + size], axis=2)
    return weights.reshape(-1, size).astype(np.float32)


def lazebnik_filters() -> tuple[np.ndarray, np.ndarray]:
    """The smoothing and the derivative that make up the 5×5 filters of Lazebnik's code."""
    bell = cv2.getGaussianKernel(5, 0.8).ravel()
    slope = -np.gradient(bell)
    return bell, slope * (2 / np.abs(slope).sum())


def _derivatives(image: np.ndarray, library: Library) -> tuple[np.ndarray, np.ndarray]:
    """The downward and rightward derivatives."""
    if library == "lazebnik":  # with zeros outside the photo
        bell, slope = lazebnik_filters()
        return (
            cv2.sepFilter2D(image, -1, bell, slope, borderType=cv2.BORDER_CONSTANT),
            cv2.sepFilter2D(image, -1, slope, bell, borderType=cv2.BORDER_CONSTANT),
        )
    if library == "opencv":
        image = cv2.GaussianBlur(image, (0, 0), OPENCV_BLUR)
    down, right = np.gradient(image)
    if library == "opencv":
        for part in (down, right):
            part[[0, -1]] = part[:, [0, -1]] = 0
    return down, right
