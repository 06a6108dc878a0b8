"""The layers that the renderers' networks are written in, on (batch, height, width, channels).

A network is written once, as a function of these. Training passes it PyTorch's versions.
"""

from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Tensor: TypeAlias = Any  # NumPy's array or PyTorch's, which reconstruction does not import


class Layers:
    """In NumPy. A kernel is a matrix, (outputs, side × side × inputs)."""

    def convolve(self, x: Tensor, kernel: Tensor, bias: Tensor = None) -> Tensor:
        """With zeros beyond the edge. The side is 1 or 3."""
        if kernel.shape[1] > x.shape[3]:
            windows = sliding_window_view(
                np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), (1, 2)
            )
            x = windows.transpose(0, 1, 2, 4, 5, 3)
        y = x.reshape(-1, kernel.shape[1]) @ kernel.T.astype(np.float32)
        return (y if bias is None else y + bias).reshape(*x.shape[:3], -1)

    def spread(self, x: Tensor, stem: Tensor, cells: int) -> Tensor:
        """A transposed convolution, whose `stem` is (cells × cells × outputs, inputs)."""
        batch, rows, cols, _ = x.shape
        parts = self.convolve(x, stem).reshape(batch, rows, cols, cells, cells, -1)
        y = np.zeros((batch, rows + cells - 1, cols + cells - 1, parts.shape[-1]), np.float32)
        for dy, dx in np.ndindex(cells, cells):
            y[:, dy : dy + rows, dx : dx + cols] += parts[:, :, :, dy, dx]
        return y

    def relu(self, x: Tensor) -> Tensor:
        return np.maximum(x, 0)

    def halve(self, x: Tensor) -> Tensor:
        """Means of 2×2 blocks, with zeros beyond the edge."""
        even = np.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)))
        return (
            even[:, ::2, ::2] + even[:, ::2, 1::2] + even[:, 1::2, ::2] + even[:, 1::2, 1::2]
        ) / 4

    def double(self, x: Tensor) -> Tensor:
        return x.repeat(2, 1).repeat(2, 2)

    def resize(self, x: Tensor, height: int, width: int) -> Tensor:
        """Bilinear, which unlike a transposed convolution leaves no checkerboard."""
        planes = [
            cv2.resize(plane, (width, height)) for item in x for plane in item.transpose(2, 0, 1)
        ]
        return np.reshape(planes, (len(x), -1, height, width)).transpose(0, 2, 3, 1)

    def noise(self, x: Tensor) -> Tensor:
        """`x` with a channel of noise added, which here is always the same."""
        noise = np.random.RandomState(0).standard_normal((*x.shape[:3], 1))
        return np.concatenate([x, noise], axis=3, dtype=np.float32)

    def block(self, x: Tensor, kernels: Tensor, biases: Tensor, k: int) -> Tensor:
        """Residual block k of a list of kernels."""
        y = self.convolve(self.relu(x), kernels[2 * k], biases[2 * k])
        return x + self.convolve(self.relu(y), kernels[2 * k + 1], biases[2 * k + 1])
