"""Train the renderer of `rendering.photo`, on a pretrained network's features and an adversary."""

from dataclasses import fields
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from mrf_recon.features.geometry import Geometry
from mrf_recon.rendering.decoder import Decoder
from mrf_recon.rendering.photo import Photo, Stage, paint
from mrf_recon.training.networks import decoder
from mrf_recon.training.networks.descent import Setup, descend, exported
from mrf_recon.training.networks.layers import TorchLayers
from mrf_recon.training.networks.muon import Muon
from mrf_recon.training.networks.resnet import WIDTHS, ResNet
from mrf_recon.training.networks.views import Views
from mrf_recon.training.recipe import PhotoRecipe
from mrf_recon.training.stages import Arrays

_EDGES, _OUTPUT_GAIN = 16, 0.03
_STAGE_WEIGHTS = 0.6, 1.0, 1.2, 0.5
_VIVID = 1.5  # predicted colours are means, and so paler than any photo's
_COLOURED = 0.01  # the least mean chroma of a colour photo


def _kernel(outputs: int, inputs: int, gain: float = 1.0) -> nn.Parameter:
    return nn.Parameter(torch.randn(outputs, inputs) * gain / inputs**0.5)


class _Stage(nn.Module):
    def __init__(self, before: int, width: int, blocks: int) -> None:
        super().__init__()
        self.entry, self.guide = _kernel(width, before, 0.5), _kernel(width, 18, 0.3)
        self.kernels = nn.ParameterList(_kernel(width, 9 * width, g) for g in [1.4, 0.3] * blocks)
        self.biases = nn.Parameter(torch.zeros(2 * blocks, width))


class Network(nn.Module):
    """The fields of a `Photo`. The decoder stays as it is."""

    def __init__(self, draft: Decoder, geometry: Geometry, width: int) -> None:
        super().__init__()
        self.geometry = geometry
        self.draft = SimpleNamespace(
            **{f.name: torch.tensor(getattr(draft, f.name)).float() for f in fields(draft)}
        )
        own, last = draft.embedding.shape[1], width * 2 // 3
        self.stem = _kernel(len(draft.stem), own, 0.1)
        self.stages = nn.ModuleList(
            [_Stage(own, own, 2), _Stage(own, width, 2), _Stage(width, last, 1)]
        )
        self.edges, self.edge_biases = _kernel(_EDGES, 9 * last), nn.Parameter(torch.zeros(_EDGES))
        self.slow_chroma, self.slow_detail = _kernel(2, 9 * last, 0), _kernel(1, _EDGES, 0.1)

    @property
    def chroma(self) -> torch.Tensor:
        return self.slow_chroma * _OUTPUT_GAIN

    @property
    def detail(self) -> torch.Tensor:
        return self.slow_detail * (10 * _OUTPUT_GAIN)

    def forward(self, grids: torch.Tensor) -> list[torch.Tensor]:
        """`paint` for (batch, rows, cols) words."""
        return [
            part.float()
            for part in paint(TorchLayers(), self, self.draft.embedding[grids], self.geometry)
        ]

    @torch.no_grad()
    def export(self) -> Arrays:
        """The arrays of a `Photo`, with stage k's under "k.field"."""
        arrays = {name: getattr(self, name) for name in ("stem", "edges", "edge_biases", "detail")}
        arrays["chroma"] = self.chroma * _VIVID
        for k, stage in enumerate(self.stages):
            arrays |= {f"{k}.{name}": getattr(stage, name) for name in ("entry", "guide", "biases")}
            arrays[f"{k}.kernels"] = torch.stack(list(stage.get_submodule("kernels").parameters()))
        return exported(arrays)


class _Adversary(nn.Module):
    """A small head on each early stage of the pretrained features, which scores every position."""

    def __init__(self) -> None:
        super().__init__()
        self.heads = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, 48, 1),
                nn.LeakyReLU(0.2),
                nn.AvgPool2d(2, ceil_mode=True),
                nn.Conv2d(48, 48, 3, padding=1),
                nn.LeakyReLU(0.2),
                nn.Conv2d(48, 1, 1),
            )
            for width in WIDTHS[:3]
        )

    def forward(self, features: list[torch.Tensor], sign: int) -> torch.Tensor:
        """The loss of calling these real (+1) or made (−1)."""
        scores = (
            head(x * x.shape[1] ** 0.5) for head, x in zip(self.heads, features, strict=False)
        )
        return torch.stack([F.softplus(-sign * score).mean() for score in scores]).mean()


class Objective:
    """A batch's loss. Each call also takes one step of the adversary."""

    def __init__(
        self, network: Network, views: Views, recipe: PhotoRecipe, device: torch.device
    ) -> None:
        self.network, self.views, self.recipe = network, views, recipe
        self.features = ResNet(recipe.features, device)
        self.adversary = _Adversary().to(device).requires_grad_(False)
        self.optimiser = torch.optim.Adam(self.adversary.parameters(), 5e-4, (0.5, 0.99))

    def __call__(self, rng: np.random.Generator, progress: float) -> torch.Tensor:
        grids, _, truth, true_chroma = self.views.draw(rng, self.recipe.batch, pixels=True)
        grey, chroma = self.network(grids)
        # Overshooting white or black costs little, so that plain grounds come out clean.
        grey = grey.clamp(0, 1).lerp(grey, 0.1)
        faithful = 2 * (grey - truth).square().mean() + 1 - decoder.correlation(grey, truth).mean()
        coloured = true_chroma.abs().mean((1, 2, 3), keepdim=True) > _COLOURED
        tint = (coloured + 0.1) * (
            TorchLayers().resize(chroma, *true_chroma.shape[1:3]) - true_chroma
        ).square()
        plain = 0.8 * faithful + 0.5 * (grey - truth).abs().mean() + 25 * tint.mean()
        # Both get the same grain, so that the network has no fine texture to fake.
        grain = self.recipe.grain * torch.randn_like(grey)
        # A random crop keeps the picture from fitting itself to the strides of the features.
        size = np.array(grey.shape[1:])
        (top, left), (height, width) = rng.integers(size // 8 + 1), size - size // 8
        made, real = (
            self.features((x + grain)[:, None, top : top + height, left : left + width])
            for x in (grey, truth)
        )
        unlike = sum(
            weight * (1 - (x * y).sum(1).mean())
            for weight, x, y in zip(_STAGE_WEIGHTS, made, real, strict=True)
        )
        self.adversary.requires_grad_(True)
        (self.adversary(real, 1) + self.adversary([x.detach() for x in made], -1)).backward()
        self.optimiser.step()
        self.adversary.requires_grad_(False).zero_grad()
        return plain + unlike + self.recipe.realism * self.adversary(made, 1)


def optimisers_of(network: Network, rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the large kernels."""
    large = [p for name, p in network.named_parameters() if "kernels" in name or name == "stem"]
    others = [p for p in network.parameters() if all(p is not kernel for kernel in large)]
    return [
        Muon(large, rate, decay=0.05),
        torch.optim.AdamW(others, rate / 2, (0.9, 0.98), weight_decay=0.01, fused=True),
    ]


def fit_photo(
    draft: Decoder, views: Views, geometry: Geometry, recipe: PhotoRecipe, setup: Setup
) -> Arrays:
    """The arrays of a `Photo` that refines this decoder's pictures."""
    torch.manual_seed(setup.seed)
    with setup.device:
        network = Network(draft, geometry, recipe.width)
    loss, examples = Objective(network, views, recipe, setup.device), views.count(pixels=True)
    descend(loss, optimisers_of(network, recipe.rate), recipe, examples, "photo", setup)
    return network.export()


def photo_of(draft: Decoder, arrays: Arrays, grain: float) -> Photo:
    """The renderer that `fit_photo`'s arrays stand for."""
    stages = (Stage(*(arrays[f"{k}.{f.name}"] for f in fields(Stage))) for k in range(3))
    own = {name: array for name, array in arrays.items() if "." not in name}
    return Photo(draft, stages=tuple(stages), grain=grain, **own)
