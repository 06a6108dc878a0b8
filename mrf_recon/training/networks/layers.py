"""The layers of `rendering.layers`, in PyTorch."""

import torch
from torch.nn import functional as F

from mrf_recon.rendering.layers import Layers, Tensor


def _planes(x: torch.Tensor) -> torch.Tensor:
    return x.permute(0, 3, 1, 2)


def _pixels(x: torch.Tensor) -> torch.Tensor:
    return x.permute(0, 2, 3, 1)


class TorchLayers(Layers):
    """The same results, except that the noise is always new."""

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

    def halve(self, x: Tensor) -> Tensor:
        return _pixels(F.avg_pool2d(_planes(x), 2, ceil_mode=True, divisor_override=4))

    def double(self, x: Tensor) -> Tensor:
        return _pixels(F.interpolate(_planes(x), scale_factor=2))

    def resize(self, x: Tensor, height: int, width: int) -> Tensor:
        return _pixels(F.interpolate(_planes(x), (height, width), mode="bilinear"))

    def noise(self, x: Tensor) -> Tensor:
        return torch.cat([x, torch.randn_like(x)], 3)
