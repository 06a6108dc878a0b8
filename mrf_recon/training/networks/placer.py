"""Train the location prior of `models.placer`."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from mrf_recon.training.data.corpus import Corpus
from mrf_recon.training.networks.descent import DiagonalLoss, WordMap, descend
from mrf_recon.training.recipe import PlacerRecipe
from mrf_recon.training.stages import Arrays

_WHOLE_SHARE = 0.1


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
        words, index = bags.unique(return_inverse=True)
        counts = torch.zeros(len(bags), len(words)).scatter_add_(1, index, torch.ones(bags.shape))
        x = F.embedding(index, self.embed(words))
        repeats = counts.gather(1, index).log()[..., None].to(x.dtype) * self.repeats.to(x.dtype)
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
        return {name: array.half().numpy() for name, array in arrays.items()}


def fit_placer(
    corpus: Corpus, vocabulary: np.ndarray, recipe: PlacerRecipe, seed: int, quiet: bool
) -> Arrays:
    """The arrays of a `Placer`."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    images, views = corpus.words.shape[:2]
    network = Network(vocabulary, corpus.words[0, 0].size, recipe.width, recipe.layers)

    def loss() -> torch.Tensor:
        first = np.where(rng.random(recipe.batch) < _WHOLE_SHARE, min(2, views), views)
        image, view = corpus.draw(rng, recipe.batch, first)
        bags = corpus.words[image, view].reshape(recipe.batch, -1)
        scores = network(torch.from_numpy(bags.astype(np.int64)), torch.from_numpy(view > 1))
        return DiagonalLoss.apply(scores)

    optimiser = torch.optim.AdamW(
        network.parameters(), recipe.rate, (0.9, 0.98), weight_decay=0.1, fused=True
    )
    descend(loss, [optimiser], recipe, images * views, "location prior", quiet)
    return network.export()
