"""Train the decoder of `rendering.decoder`."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from mrf_recon.features.geometry import Geometry
from mrf_recon.rendering.decoder import BLOCKS, cells_of_window, decode
from mrf_recon.training.data.solver_grids import SolverGrids
from mrf_recon.training.networks.descent import Setup, descend, exported
from mrf_recon.training.networks.devices import sent
from mrf_recon.training.networks.layers import TorchLayers
from mrf_recon.training.networks.muon import Muon
from mrf_recon.training.networks.views import Views
from mrf_recon.training.networks.words import WordMap
from mrf_recon.training.recipe import DecoderRecipe, MistakesRecipe, Schedule
from mrf_recon.training.stages import Arrays

_HEAD_GAIN = 0.03  # slows the head to the pace of the body


class Network(nn.Module):
    """The decoder in PyTorch. Kernels are kept as matrices, which is what Muon optimises."""

    def __init__(self, vocabulary: np.ndarray, geometry: Geometry, width: int) -> None:
        super().__init__()
        self.geometry, self.cells = geometry, cells_of_window(geometry)
        self.embed = WordMap(vocabulary, 2 * width, width)
        self.stem = nn.Parameter(
            torch.randn(self.cells**2 * width, width) / self.cells / width**0.5
        )
        # Each block's second kernel starts small, so the network starts near the identity.
        self.kernels = nn.ParameterList(
            torch.randn(width, 9 * width) * gain / (9 * width) ** 0.5
            for gain in [1.4, 0.1] * BLOCKS
        )
        self.biases = nn.Parameter(torch.zeros(2 * BLOCKS, width))
        self.slow_head = nn.Parameter(torch.zeros(geometry.step**2, 9 * width))

    @property
    def head(self) -> torch.Tensor:
        return self.slow_head * _HEAD_GAIN

    def forward(self, grids: torch.Tensor) -> torch.Tensor:
        """(batch, rows, cols) words → (batch, height, width) pictures."""
        embedded = F.embedding(grids, self.embed())
        _, pictures = decode(TorchLayers(), self, embedded, self.geometry)
        return pictures[:, : self.geometry.height, : self.geometry.width].float()

    @torch.no_grad()
    def export(self) -> Arrays:
        """The arrays of a `Decoder`."""
        arrays = {
            "embedding": self.embed(),
            "stem": self.stem,
            "kernels": torch.stack(list(self.kernels)),
            "biases": self.biases,
            "head": self.head,
        }
        return exported(arrays)


def correlation(image: torch.Tensor, target: torch.Tensor, floor: float = 1e-4) -> torch.Tensor:
    """The XCORR of each of a batch. `floor` is added to the variances, for flat pictures."""
    x, y = (z - z.mean((1, 2), keepdim=True) for z in (image, target))
    power = (x.square().mean((1, 2)) + floor) * (y.square().mean((1, 2)) + floor)
    return (x * y).mean((1, 2)) / power.sqrt()


def picture_loss(image: torch.Tensor, target: torch.Tensor, sharpness: float) -> torch.Tensor:
    """Squared error and correlation for the shading; gradients and local contrast for the edges."""
    error = image - target
    shading = 10 * error.square().mean() + 1.5 * (1 - correlation(image, target).mean())
    edges = error.diff(dim=1).abs().mean() + error.diff(dim=2).abs().mean()
    # SSIM's contrast and structure terms, on tiles at a random offset so that none show.
    top, left = torch.randint(min(7, *(size - 6 for size in image.shape[1:])), (2,))
    x, y = image[:, top:, left:], target[:, top:, left:]
    mx, my, xx, yy, xy = (F.avg_pool2d(z, 7) for z in (x, y, x * x, y * y, x * y))
    structure = (2 * (xy - mx * my) + 9e-4) / (xx + yy - mx * mx - my * my + 9e-4)
    return shading + sharpness * (2 * edges + 1 - structure.mean())


def fit_decoder(
    views: Views, vocabulary: np.ndarray, geometry: Geometry, recipe: DecoderRecipe, setup: Setup
) -> Arrays:
    """The network's state after training on true grids."""
    torch.manual_seed(setup.seed)
    with setup.device:
        network = Network(vocabulary, geometry, recipe.width)

    def loss(rng: np.random.Generator, progress: float) -> torch.Tensor:
        batch = views.draw(rng, recipe.batch, pixels=True)
        return picture_loss(network(batch.words), batch.pixels, recipe.sharpness)

    descend(loss, _optimisers(network, recipe), recipe, views.count(pixels=True), "decoder", setup)
    return {name: value.cpu().numpy() for name, value in network.state_dict().items()}


def finish_decoder(
    state: Arrays,
    views: Views,
    mistakes: SolverGrids | None,
    vocabulary: np.ndarray,
    geometry: Geometry,
    recipe: MistakesRecipe,
    setup: Setup,
) -> Arrays:
    """The arrays of a `Decoder`, after further training on the solver's own arrangements."""
    torch.manual_seed(setup.seed)
    with setup.device:
        network = Network(vocabulary, geometry, state["biases"].shape[1])
    network.load_state_dict({name: torch.from_numpy(value) for name, value in state.items()})
    if mistakes is None:
        return network.export()
    wrong = round(recipe.share * recipe.batch)

    def loss(rng: np.random.Generator, progress: float) -> torch.Tensor:
        grids, _, pixels, _ = views.draw(rng, recipe.batch, pixels=True)
        chosen = rng.integers(len(mistakes.words), size=wrong)
        grids[:wrong] = sent(mistakes.words[chosen], setup.device)
        pixels[:wrong] = sent(mistakes.pixels[chosen] / np.float32(255), setup.device)
        return picture_loss(network(grids), pixels, recipe.sharpness)

    examples = views.count(pixels=True)
    descend(loss, _optimisers(network, recipe), recipe, examples, "decoder on mistakes", setup)
    return network.export()


def _optimisers(network: Network, schedule: Schedule) -> list[torch.optim.Optimizer]:
    matrices = [network.stem, *network.kernels]
    others = [p for p in network.parameters() if all(p is not m for m in matrices)]
    return [
        Muon(matrices, schedule.rate, decay=0.05),
        torch.optim.AdamW(others, schedule.rate, (0.9, 0.98), weight_decay=0.01, fused=True),
    ]
