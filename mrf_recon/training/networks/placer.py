"""Train the location prior of `models.placer`."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from mrf_recon.training.networks.descent import Setup, descend, exported
from mrf_recon.training.networks.views import Views
from mrf_recon.training.networks.words import DiagonalLoss, WordMap
from mrf_recon.training.recipe import PlacerRecipe
from mrf_recon.training.stages import Arrays


class Network(nn.Module):
    """The placer in PyTorch. It is told which views are crops, lest they blur the prior."""

    def __init__(self, vocabulary: np.ndarray, sites: int, width: int, layers: int) -> None:
        super().__init__()
        self.embed = WordMap(vocabulary, 256, width)
        self.cropped = nn.Parameter(torch.zeros(width))
        self.repeats = nn.Parameter(torch.zeros(width))
        self.mix = nn.ModuleList(nn.Linear(width, 3 * width) for _ in range(layers))
        self.up = nn.ModuleList(nn.Linear(2 * width, 2 * width) for _ in range(layers))
        self.down = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(layers))
        self.head = nn.Linear(width, sites)
        nn.init.zeros_(self.head.weight)

    def forward(self, bags: torch.Tensor, cropped: torch.Tensor) -> torch.Tensor:
        """(batch, sites) words → each one's scores over the sites. Their order is never seen."""
        table, ones = self.embed(), torch.ones(bags.shape, device=bags.device)
        counts = ones.new_zeros(len(bags), len(table)).scatter_add_(1, bags, ones)
        x = F.embedding(bags, table)
        repeats = counts.gather(1, bags).log()[..., None].to(x.dtype) * self.repeats.to(x.dtype)
        x = x + repeats + (cropped[:, None, None] * self.cropped).to(x.dtype)
        for mix, up, down in zip(self.mix, self.up, self.down, strict=True):
            query, gate, value = mix(F.layer_norm(x, x.shape[-1:])).chunk(3, -1)
            summary = (value * gate.sigmoid()).mean(1, keepdim=True)
            x = x + down(up(torch.cat([x, summary * query], -1)).relu())
        return self.head(x)

    @torch.no_grad()
    def export(self) -> Arrays:
        """The arrays of a `Placer`."""

        def matrix(layer: nn.Module) -> torch.Tensor:
            return torch.vstack([layer.get_parameter("weight").T, layer.get_parameter("bias")])

        arrays = {"embedding": self.embed(), "repeats": self.repeats, "head": matrix(self.head)}
        for name in ("mix", "up", "down"):
            arrays[name] = torch.stack([matrix(layer) for layer in getattr(self, name)])
        return exported(arrays)


def fit_placer(views: Views, vocabulary: np.ndarray, recipe: PlacerRecipe, setup: Setup) -> Arrays:
    """The arrays of a `Placer`."""
    torch.manual_seed(setup.seed)
    with setup.device:
        network = Network(vocabulary, math.prod(views.shape), recipe.width, recipe.layers)

    def loss(rng: np.random.Generator, progress: float) -> torch.Tensor:
        batch = views.draw(rng, recipe.batch, pixels=False, uncropped=True)
        return DiagonalLoss.apply(network(batch.words.flatten(1), batch.cropped))

    optimiser = torch.optim.AdamW(
        network.parameters(), recipe.rate, (0.9, 0.98), weight_decay=0.1, fused=True
    )
    descend(loss, [optimiser], recipe, views.count(pixels=False), "location prior", setup)
    return network.export()
