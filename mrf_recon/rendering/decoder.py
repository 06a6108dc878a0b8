"""The learned inversion: a small, fully convolutional U-Net, run in NumPy.

It works on cells of step × step px. A transposed convolution spreads each word over the cells of
its window, residual blocks at three scales recover edges and overall shading, and the last
convolution gives each cell's pixels.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mrf_recon._utils.validation import expect
from mrf_recon.features.geometry import Geometry
from mrf_recon.features.vocabulary import Carry

SCALES = 3
BLOCKS = 2 * SCALES + 1


def cells_of_window(geometry: Geometry) -> int:
    """How many cells a side a word is spread over, so that the cells cover the whole image."""
    rows, cols = geometry.shape
    return (
        max(-(-geometry.height // geometry.step) - rows, -(-geometry.width // geometry.step) - cols)
        + 1
    )


@dataclass(frozen=True, eq=False)
class Decoder:
    """The weights, for C channels. A 3×3 kernel is (outputs, 9 × C), in (y, x, channel) order."""

    embedding: np.ndarray  # (K, C)
    stem: np.ndarray  # (cells × cells × C, C)
    kernels: np.ndarray  # (2 × BLOCKS, C, 9 × C)
    biases: np.ndarray  # (2 × BLOCKS, C)
    head: np.ndarray  # (step², 9 × C)

    @cached_property
    def _kernels(self) -> np.ndarray:
        return self.kernels.astype(np.float32)

    def render(self, words: np.ndarray, geometry: Geometry) -> np.ndarray:
        """The picture of a word grid."""
        (rows, cols), cells, step = words.shape, cells_of_window(geometry), geometry.step
        spread = self.embedding[words].astype(np.float32) @ self.stem.astype(np.float32).T
        spread = spread.reshape(rows, cols, cells, cells, -1)
        x = np.zeros((rows + cells - 1, cols + cells - 1, spread.shape[-1]), np.float32)
        for dy, dx in np.ndindex(cells, cells):
            x[dy : dy + rows, dx : dx + cols] += spread[:, :, dy, dx]
        layers = zip(self._kernels, self.biases, strict=True)
        x = _block(_scale(x, layers, SCALES), layers)
        pixels = _convolve(x, self.head.astype(np.float32)).reshape(*x.shape[:2], step, step)
        image = pixels.transpose(0, 2, 1, 3).reshape(len(x) * step, -1)
        return 0.5 + image[: geometry.height, : geometry.width].astype(np.float64)

    def carry(self, mapping: Carry) -> "Decoder":
        """This decoder for other words."""
        return dataclasses.replace(self, embedding=mapping(self.embedding))

    def check(self, n_words: int, geometry: Geometry) -> None:
        """Raise an `InputError` unless the arrays suit this vocabulary and geometry."""
        _, width = expect("decoder embedding", self.embedding, n_words, None)
        expect("decoder stem", self.stem, cells_of_window(geometry) ** 2 * width, width)
        expect("decoder kernels", self.kernels, 2 * BLOCKS, width, 9 * width)
        expect("decoder biases", self.biases, 2 * BLOCKS, width)
        expect("decoder head", self.head, geometry.step**2, 9 * width)


_Layers = Iterator[tuple[np.ndarray, np.ndarray]]


def _convolve(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    windows = sliding_window_view(np.pad(x, ((1, 1), (1, 1), (0, 0))), (3, 3), (0, 1))
    flat = windows.transpose(0, 1, 3, 4, 2).reshape(-1, kernel.shape[1])
    return (flat @ kernel.T).reshape(*x.shape[:2], -1)


def _block(x: np.ndarray, layers: _Layers) -> np.ndarray:
    y = x
    for kernel, bias in (next(layers), next(layers)):
        y = _convolve(np.maximum(y, 0), kernel) + bias
    return x + y


def _scale(x: np.ndarray, layers: _Layers, scales: int) -> np.ndarray:
    x = _block(x, layers)
    if scales > 1:
        rows, cols, width = x.shape
        even = np.pad(x, ((0, rows % 2), (0, cols % 2), (0, 0)))
        coarse = even.reshape(len(even) // 2, 2, -1, 2, width).mean(axis=(1, 3))
        change = _scale(coarse, layers, scales - 1) - coarse
        x = x + change.repeat(2, 0).repeat(2, 1)[:rows, :cols]
    return _block(x, layers)
