"""The layers that the networks are written in. Pictures are (batch, height, width, channels).

A network is written once, as a function of these. Training passes it PyTorch's versions.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Tensor: TypeAlias = Any  # NumPy's array or PyTorch's, which reconstruction does not import
NORM_FLOOR = 1e-5  # keeps a vector of zeros from being divided by 0


class Layers:
    """In NumPy. A kernel is a matrix, (outputs, side × side × inputs)."""

    def linear(self, x: Tensor, matrix: Tensor, bias: Tensor = None) -> Tensor:
        """An affine map of the last axis. The matrix is (outputs, inputs)."""
        y = x.reshape(-1, x.shape[-1]) @ matrix.astype(np.float32, copy=False).T
        if bias is not None:
            y += bias
        return y.reshape(*x.shape[:-1], -1)

    def convolve(self, x: Tensor, kernel: Tensor, bias: Tensor = None) -> Tensor:
        """With zeros beyond the edge. The side is 1 or 3."""
        if kernel.shape[1] > x.shape[3]:
            windows = sliding_window_view(
                np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), (1, 2)
            )
            x = windows.transpose(0, 1, 2, 4, 5, 3).reshape(*x.shape[:3], -1)
        return self.linear(x, kernel, bias)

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

    def log(self, x: Tensor) -> Tensor:
        return np.log(x)

    def softmax(self, x: Tensor) -> Tensor:
        """Along the last axis."""
        # The floor keeps out subnormal numbers, which make matrix products very slow.
        odds = np.exp(np.maximum(x - x.max(axis=-1, keepdims=True), -30))
        odds /= odds.sum(axis=-1, keepdims=True)
        return odds

    def normalise(self, x: Tensor) -> Tensor:
        """Scale the last axis to a root mean square of 1."""
        mean_square = np.vecdot(x, x)[..., None] / x.shape[-1]
        return x * (mean_square + NORM_FLOOR) ** -0.5

    def attend(self, x: Tensor, heads: int) -> Tensor:
        """Self-attention. `x` is (batch, items, channels): the queries, keys and values in turn."""
        batch, items, _ = x.shape
        queries, keys, values = x.reshape(batch, items, 3, heads, -1).transpose(2, 0, 3, 1, 4)
        odds = self.softmax(queries * queries.shape[-1] ** -0.5 @ keys.mT)
        return (odds @ values).swapaxes(1, 2).reshape(batch, items, -1)

    def rows(self, table: Tensor, index: Tensor) -> Tensor:
        """A table's row for each index."""
        return table[index]

    def pick(self, x: Tensor, index: Tensor) -> Tensor:
        """`x[:, index]`."""
        return x[:, index]

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        """Concatenate along the last axis."""
        return np.concatenate(parts, axis=-1)

    def broadcast(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return np.broadcast_to(x, shape)

    def enlarge(self, x: Tensor) -> Tensor:
        """Double the height and the width, bilinearly."""
        for axis in (2, 1):
            size = x.shape[axis]
            before = x.take(np.maximum(np.arange(size) - 1, 0), axis)
            after = x.take(np.minimum(np.arange(size) + 1, size - 1), axis)
            pairs = 0.25 * np.stack([before, after], axis + 1)
            pairs += 0.75 * np.expand_dims(x, axis + 1)
            x = pairs.reshape(*x.shape[:axis], 2 * size, *x.shape[axis + 1 :])
        return x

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
