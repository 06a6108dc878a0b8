"""Fit the low-rank potentials by pseudo-likelihood."""

import numpy as np
import torch
from torch import nn

from mrf_recon.features.geometry import half_offsets
from mrf_recon.training.networks.descent import Setup, descend, exported
from mrf_recon.training.networks.views import Views
from mrf_recon.training.networks.words import DiagonalLoss, WordMap
from mrf_recon.training.recipe import FactoredRecipe
from mrf_recon.training.stages import Arrays


class NeighbourSum(nn.Module):
    """y_i = Σ_d W_d e_(i+d) over all offsets, with W_(−d) = W_dᵀ, in the Fourier basis.

    That takes one matrix product a frequency instead of one for each site and offset: a
    sixteenth of the arithmetic of a 7×7 convolution on a 13×13 grid.
    """

    def __init__(self, shape: tuple[int, int], radius: int) -> None:
        super().__init__()
        period = (shape[0] + radius, shape[1] + radius)  # long enough that no offset wraps round
        frequencies = np.indices(period).reshape(2, -1).T
        mirror = -frequencies % period @ (period[1], 1)
        # Frequencies k and −k contribute alike, so keep one and count it twice.
        multiplicity = 1 + np.sign(mirror - np.arange(len(mirror)))
        waves = 2 * np.pi * frequencies[multiplicity > 0] / period
        weight = multiplicity[multiplicity > 0, None] / len(mirror)
        at_sites = torch.tensor(waves @ np.indices(shape).reshape(2, -1))
        at_offsets = torch.tensor(waves @ np.transpose(half_offsets(radius)))
        self.basis = torch.stack([at_sites.cos(), at_sites.sin()], 1).flatten(0, 1).float()
        self.even = (at_offsets.cos() * torch.tensor(weight)).float()
        self.odd = (at_offsets.sin() * torch.tensor(weight)).float()
        self.turned = torch.stack([-at_sites.sin(), at_sites.cos()], 1).flatten(0, 1).float()

    def forward(self, embedded: torch.Tensor, couplings: torch.Tensor) -> torch.Tensor:
        """`embedded` is (sites, batch, rank), and so is the result."""
        _, batch, rank = embedded.shape
        spectrum = (self.basis @ embedded.flatten(1)).view(-1, 2 * batch, rank)
        even = (self.even @ (couplings.mT + couplings).flatten(1)).view(-1, rank, rank)
        odd = (self.odd @ (couplings.mT - couplings).flatten(1)).view(-1, rank, rank)
        in_phase = self.basis.T @ (spectrum @ even).view(-1, batch * rank)
        quadrature = self.turned.T @ (spectrum @ odd).view(-1, batch * rank)
        return (in_phase + quadrature).view(embedded.shape)


class Network(nn.Module):
    """Predicts each site's word from its neighbours, choosing among the image's own words."""

    def __init__(
        self, vocabulary: np.ndarray, shape: tuple[int, int], radius: int, recipe: FactoredRecipe
    ) -> None:
        super().__init__()
        words, rank = len(vocabulary), recipe.rank
        self.shared = WordMap(vocabulary, recipe.hidden, rank, orthogonal=True)
        self.residual = nn.Parameter(torch.zeros(words, rank))
        # A word's own bias is the same wherever it goes, so it is learned and then dropped.
        self.bias = nn.Parameter(torch.zeros(words))
        self.sites = nn.Parameter(torch.zeros(shape[0] * shape[1], 1, rank))
        self.couplings = nn.Parameter(torch.zeros(len(half_offsets(radius)), rank, rank))
        self.neighbours = NeighbourSum(shape, radius)
        # Gains that let one learning rate suit every parameter.
        self.site_gain, self.coupling_gain = rank**-0.5, 3 / rank

    def embed(self) -> torch.Tensor:
        """Each word's vector: a function of its centroid, plus what is particular to it."""
        return self.shared() + self.residual

    def forward(self, grids: torch.Tensor, seen: torch.Tensor) -> torch.Tensor:
        """The mean loss on (sites, batch) words, where only those `seen` act as neighbours."""
        table = self.embed()
        if torch.is_autocast_enabled(table.device.type):
            table = table.bfloat16()
        embedded = nn.functional.embedding(grids, table)
        context = self.neighbours(
            embedded * seen[..., None].to(table.dtype), self.couplings * self.coupling_gain
        )
        context = context + (self.sites * self.site_gain).to(table.dtype)
        bias = nn.functional.embedding(grids.T, self.bias[:, None]).mT
        scores = torch.baddbmm(
            bias, context.transpose(0, 1), embedded.transpose(0, 1).contiguous().mT
        )
        return DiagonalLoss.apply(scores)


def fit_factored(
    views: Views, vocabulary: np.ndarray, radius: int, recipe: FactoredRecipe, setup: Setup
) -> Arrays:
    """The arrays of a `FactoredAdjacency`."""
    torch.manual_seed(setup.seed)
    with setup.device:
        network = Network(vocabulary, views.shape, radius, recipe)

    def loss(rng: np.random.Generator, progress: float) -> torch.Tensor:
        grids = views.draw(rng, recipe.batch, pixels=False).words.flatten(1).T.contiguous()
        # Hiding neighbours makes each useful alone, which smooths the energy for the search.
        seen = torch.rand(grids.shape, device=setup.device) >= recipe.dropout
        return network(grids, seen)

    optimiser = torch.optim.AdamW(
        network.parameters(), recipe.rate, (0.9, 0.98), weight_decay=0.05, fused=True
    )
    descend(loss, [optimiser], recipe, views.count(pixels=False), "potentials", setup)
    return exported(
        {
            "embedding": network.embed(),
            "couplings": network.couplings * network.coupling_gain,
            "sites": network.sites[:, 0] * network.site_gain,
        }
    )
