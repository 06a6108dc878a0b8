"""The features of a pretrained ResNet-18 (He et al., 2016), as a measure of likeness."""

from pathlib import Path

import torch
from torch.nn import functional as F

from mrf_recon.errors import InputError

WIDTHS = 64, 128, 256, 512
_FILE = "model.safetensors"
_MEAN, _DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])  # ImageNet's


class ResNet:
    """Weights with timm's and torchvision's names, from a folder or a model on the hub."""

    def __init__(self, source: str, device: torch.device | str = "cpu") -> None:
        from huggingface_hub import hf_hub_download
        from safetensors import SafetensorError
        from safetensors.torch import load_file

        self.kernels: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        self.mean, self.deviation = _MEAN.to(device), _DEVIATION.to(device)
        try:
            local = Path(source).is_dir()
            stored = load_file(Path(source, _FILE) if local else hf_hub_download(source, _FILE))
            stored = {name: tensor.to(device, torch.float32) for name, tensor in stored.items()}
            for name, kernel in stored.items():
                if kernel.ndim == 4:
                    name = name.removesuffix(".weight")
                    self.kernels[name] = _with_norm(kernel, stored, name)
            self(torch.zeros(1, 1, 32, 32, device=device))
        except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
            raise InputError(
                f"photo.features must name a ResNet-18 on the Hugging Face hub, or a folder with "
                f"its {_FILE}; {source!r} gave: {error}"
            ) from error

    def __call__(self, pictures: torch.Tensor) -> list[torch.Tensor]:
        """(batch, 1, H, W) grey → each stage's features, of length 1 at every position."""
        x = ((pictures.permute(0, 2, 3, 1) - self.mean) / self.deviation).permute(0, 3, 1, 2)
        x, found = F.max_pool2d(self._convolve(x, "conv1", 2), 3, 2, 1).relu_(), []
        for stage in (1, 2, 3, 4):
            for block in (0, 1):
                name, stride = f"layer{stage}.{block}", 2 if stage > 1 and not block else 1
                y = self._convolve(x, f"{name}.conv1", stride).relu_()
                x = x if stride == 1 else self._convolve(x, f"{name}.downsample.0", 2)
                x = self._convolve(y, f"{name}.conv2", 1).add_(x).relu_()
            found.append(x * (x.square().sum(1, keepdim=True) + 1e-6).rsqrt())
        return found

    def _convolve(self, x: torch.Tensor, name: str, stride: int) -> torch.Tensor:
        kernel, bias = self.kernels[name]
        return F.conv2d(x, kernel, bias, stride, kernel.shape[2] // 2)


def _with_norm(
    kernel: torch.Tensor, stored: dict[str, torch.Tensor], name: str
) -> tuple[torch.Tensor, torch.Tensor]:
    """A kernel and bias that include the batch normalisation after them."""
    norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
    gain = stored[f"{norm}.weight"] * (stored[f"{norm}.running_var"] + 1e-5).rsqrt()
    kernel = (kernel * gain[:, None, None, None]).contiguous(memory_format=torch.channels_last)
    return kernel, stored[f"{norm}.bias"] - gain * stored[f"{norm}.running_mean"]
