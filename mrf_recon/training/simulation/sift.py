"""Dense SIFT and its nearest words for a batch of photos, as matrix products in PyTorch.

This follows `features.sift`, and its results are in the same order and of the same length.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch.nn import functional as F

from mrf_recon.features.sift import OPENCV_BLUR, Library, cell_weights, lazebnik_filters
from mrf_recon.training.networks.devices import sent

_MOST_SCORES = 1 << 25  # distances held at once on a CPU; a GPU takes 16 times as many


def describe(
    greys: torch.Tensor,
    library: Library,
    ys: np.ndarray,
    xs: np.ndarray,
    windows: Sequence[float],
    blur: float = 0.0,
) -> torch.Tensor:
    """(batch, H, W) grey levels from 0 to 255 → (batch, len(ys), len(xs), len(windows), 128).

    `blur` is the σ, in pixels, of any smoothing before the library's own.
    """
    batch, height, width = greys.shape
    planes, scales = _oriented_planes(greys, library, blur), []
    for window in windows:
        down = sent(cell_weights(ys, height, window, library), greys.device)
        across = sent(cell_weights(xs, width, window, library), greys.device)
        pooled = (planes @ across.T).mT @ down.T
        cube = pooled.view(batch, 8, len(xs), 4, len(ys), 4)
        scales.append(cube.permute(0, 4, 2, 5, 3, 1).flatten(3))
    raw = torch.stack(scales, 3)
    unit = F.normalize(F.normalize(raw, dim=-1, eps=1e-6).clamp(max=0.2), dim=-1, eps=1e-6)
    if library == "lazebnik":  # his code leaves faint windows as they are
        return torch.where(raw.norm(dim=-1, keepdim=True) > 1, unit, raw)
    return unit


def rooted(descriptors: torch.Tensor, root: bool) -> torch.Tensor:
    """RootSIFT, if `root`."""
    return F.normalize(descriptors, 1, dim=-1, eps=1e-9).sqrt() if root else descriptors


def nearest(descriptors: torch.Tensor, vocabulary: torch.Tensor, count: int = 1) -> torch.Tensor:
    """(..., 128) descriptors → (..., count) ids of the nearest words, the nearest first."""
    on_gpu = descriptors.device.type == "cuda"
    # Half precision flips only near ties, and centring makes those rarer.
    dtype, centre = torch.float16 if on_gpu else torch.float32, vocabulary.mean(0)
    centroids = vocabulary - centre
    half_norms = (centroids.square().sum(1) / 2).to(dtype)
    centroids, rows = centroids.to(dtype), (descriptors.flatten(0, -2) - centre).to(dtype)
    found = []
    for block in rows.split(max(_MOST_SCORES * (16 if on_gpu else 1) // len(centroids), 1)):
        scores = F.linear(block, centroids, -half_norms)
        for_each_rank = [scores.argmax(1, keepdim=True)]
        while len(for_each_rank) < count:  # for a few words, this is faster than topk
            scores.scatter_(1, for_each_rank[-1], -math.inf)
            for_each_rank.append(scores.argmax(1, keepdim=True))
        found.append(torch.cat(for_each_rank, 1))
    return torch.cat(found).view(*descriptors.shape[:-1], count)


def _oriented_planes(greys: torch.Tensor, library: Library, blur: float) -> torch.Tensor:
    """(batch, 8, H, W): each pixel's gradient length, shared among the nearest orientations."""
    smooth_y, slope_y = _filters(greys.shape[1], library, blur, greys.device)
    smooth_x, slope_x = _filters(greys.shape[2], library, blur, greys.device)
    steps_down = greys.diff(dim=1, prepend=torch.zeros_like(greys[:, :1]))
    steps_right = greys.diff(dim=2, prepend=torch.zeros_like(greys[:, :, :1]))
    down = slope_y @ (steps_down @ smooth_x.T) / 255
    right = smooth_y @ (steps_right @ slope_x.T) / 255
    length = torch.hypot(down, right)[:, None]
    angle = torch.atan2(-down, right)[:, None]
    if library == "lazebnik":
        bins = torch.arange(8, device=greys.device)[:, None, None] * (math.pi / 4)
        return (angle - bins).cos_().clamp_(min=0).pow_(9).mul_(length)
    turn = angle * (4 / math.pi) + 8
    lower = turn.floor()
    upper_part = length * (turn - lower)
    planes = greys.new_zeros(len(greys), 8, *greys.shape[1:])
    planes.scatter_(1, lower.long() % 8, length - upper_part)
    return planes.scatter_(1, (lower.long() + 1) % 8, upper_part)


@lru_cache(maxsize=512)
def _filters(
    size: int, library: Library, blur: float, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """The (size, size) matrices that smooth along one axis, and that differentiate along it.

    The second acts on the steps between pixels, the first pixel counting as a step from 0. A flat
    region then has a gradient of exactly 0, where rounding would leave noise for SIFT to amplify.
    """

    def filtered(matrix: np.ndarray, kernel: np.ndarray, border: int) -> np.ndarray:
        return cv2.filter2D(matrix, -1, kernel.reshape(-1, 1), borderType=border)

    def bell(sigma: float) -> np.ndarray:
        return cv2.getGaussianKernel(round(8 * sigma + 1) | 1, sigma)

    smooth = np.eye(size)
    if blur:
        smooth = filtered(smooth, bell(blur), cv2.BORDER_REPLICATE)
    if library == "opencv":
        smooth = filtered(smooth, bell(OPENCV_BLUR), cv2.BORDER_REFLECT_101)
    if library == "lazebnik":
        smooth, slope = (filtered(smooth, k, cv2.BORDER_CONSTANT) for k in lazebnik_filters())
    else:
        slope = np.asarray(np.gradient(smooth, axis=0))
    if library == "opencv":  # it has no gradients at the outermost pixels
        smooth[[0, -1]] = slope[[0, -1]] = 0
    of_steps = slope[:, ::-1].cumsum(axis=1)[:, ::-1]
    of_steps[np.abs(of_steps) < 1e-9] = 0
    return sent(smooth, device), sent(of_steps, device)
