"""The layers of `rendering.layers`, in PyTorch."""

from collections.abc import Sequence

import torch
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from mrf_recon.rendering.layers import NORM_FLOOR, Layers, Tensor


def _planes(x: torch.Tensor) -> torch.Tensor:
    return x.permute(0, 3, 1, 2)


def _pixels(x: torch.Tensor) -> torch.Tensor:
    return x.permute(0, 2, 3, 1)


class TorchLayers(Layers):
    """The same results, except that the noise is always new."""

    def linear(self, x: Tensor, matrix: Tensor, bias: Tensor = None) -> Tensor:
        return F.linear(x, matrix, bias)

    def convolve(self, x: Tensor, kernel: Tensor, bias: Tensor = None) -> Tensor:
        if kernel.shape[1] == x.shape[3]:
            return F.linear(x, kernel, bias)
        return _pixels(
            F.conv2d(_planes(x), _planes(kernel.view(len(kernel), 3, 3, -1)), bias, padding=1)
        )

    def spread(self, x: Tensor, stem: Tensor, cells: int) -> Tensor:
        kernel = stem.view(cells, cells, -1, x.shape[3]).flip(0, 1).permute(2, 0, 1, 3)
        return _pixels(F.conv2d(_planes(x), _planes(kernel.contiguous()), padding=cells - 1))

    def relu(self, x: Tensor) -> Tensor:
        return x.relu()

    def log(self, x: Tensor) -> Tensor:
        return x.log()

    def softmax(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def normalise(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, x.shape[-1:], eps=NORM_FLOOR)

    def attend(self, x: Tensor, heads: int) -> Tensor:
        parts = x.unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        # cuDNN's version would be compiled anew for every number of items.
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
            return F.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2)

    def rows(self, table: Tensor, index: Tensor) -> Tensor:
        return F.embedding(index, table)

    def pick(self, x: Tensor, index: Tensor) -> Tensor:
        return x.index_select(1, index)

    def join(self, parts: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(parts), -1)

    def broadcast(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x.expand(*shape)

    def enlarge(self, x: Tensor) -> Tensor:
        return self.resize(x, 2 * x.shape[1], 2 * x.shape[2])

    def halve(self, x: Tensor) -> Tensor:
        return _pixels(F.avg_pool2d(_planes(x), 2, ceil_mode=True, divisor_override=4))

    def double(self, x: Tensor) -> Tensor:
        return _pixels(F.interpolate(_planes(x), scale_factor=2))

    def resize(self, x: Tensor, height: int, width: int) -> Tensor:
        return _pixels(F.interpolate(_planes(x), (height, width), mode="bilinear"))

    def noise(self, x: Tensor) -> Tensor:
        return torch.cat([x, torch.randn_like(x)], 3)
