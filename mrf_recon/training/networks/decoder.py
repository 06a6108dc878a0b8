"""Train the decoder of `rendering.decoder`."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from mrf_recon.features.geometry import Geometry
from mrf_recon.rendering.decoder import BLOCKS, cells_of_window, decode
from mrf_recon.training.data.corpus import Corpus
from mrf_recon.training.networks.descent import WordMap, descend
from mrf_recon.training.networks.layers import TorchLayers
from mrf_recon.training.networks.muon import Muon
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

    def embedded(self, grids: torch.Tensor) -> torch.Tensor:
        """The vectors of (batch, rows, cols) words."""
        words, index = grids.unique(return_inverse=True)
        return F.embedding(index, self.embed(words))

    def forward(self, grids: torch.Tensor) -> torch.Tensor:
        """(batch, rows, cols) words → (batch, height, width) pictures."""
        _, pictures = decode(TorchLayers(), self, self.embedded(grids), self.geometry)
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
        return {name: array.half().numpy() for name, array in arrays.items()}


def correlation(image: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """The mean XCORR of a batch."""
    x, y = (z - z.mean((1, 2), keepdim=True) for z in (image, target))
    power = (x.square().mean((1, 2)) + 1e-4) * (y.square().mean((1, 2)) + 1e-4)
    return ((x * y).mean((1, 2)) / power.sqrt()).mean()


def picture_loss(image: torch.Tensor, target: torch.Tensor, sharpness: float) -> torch.Tensor:
    """Squared error and correlation for the shading; gradients and local contrast for the edges."""
    error = image - target
    shading = 10 * error.square().mean() + 1.5 * (1 - correlation(image, target))
    edges = error.diff(dim=1).abs().mean() + error.diff(dim=2).abs().mean()
    # SSIM's contrast and structure terms, on tiles at a random offset so that none show.
    top, left = torch.randint(min(7, *(size - 6 for size in image.shape[1:])), (2,))
    x, y = image[:, top:, left:], target[:, top:, left:]
    mx, my, xx, yy, xy = (F.avg_pool2d(z, 7) for z in (x, y, x * x, y * y, x * y))
    structure = (2 * (xy - mx * my) + 9e-4) / (xx + yy - mx * mx - my * my + 9e-4)
    return shading + sharpness * (2 * edges + 1 - structure.mean())


def fit_decoder(
    corpus: Corpus,
    vocabulary: np.ndarray,
    geometry: Geometry,
    recipe: DecoderRecipe,
    seed: int,
    quiet: bool,
) -> Arrays:
    """The network's state after training on true grids."""
    torch.manual_seed(seed)
    network = Network(vocabulary, geometry, recipe.width)
    _fit(network, corpus, None, 0, recipe, recipe.sharpness, seed, "decoder", quiet)
    return {name: value.numpy() for name, value in network.state_dict().items()}


def finish_decoder(
    state: Arrays,
    corpus: Corpus,
    mistakes: Arrays | None,
    vocabulary: np.ndarray,
    geometry: Geometry,
    recipe: MistakesRecipe,
    seed: int,
    quiet: bool,
) -> Arrays:
    """The arrays of a `Decoder`, after further training on the solver's own arrangements."""
    torch.manual_seed(seed)
    network = Network(vocabulary, geometry, state["biases"].shape[1])
    network.load_state_dict({name: torch.from_numpy(value) for name, value in state.items()})
    if mistakes is not None:
        wrong = round(recipe.share * recipe.batch)
        _fit(
            network,
            corpus,
            mistakes,
            wrong,
            recipe,
            recipe.sharpness,
            seed + 1,
            "decoder on mistakes",
            quiet,
        )
    return network.export()


def _fit(
    network: Network,
    corpus: Corpus,
    mistakes: Arrays | None,
    wrong: int,
    schedule: Schedule,
    sharpness: float,
    seed: int,
    title: str,
    quiet: bool,
) -> None:
    rng = np.random.default_rng(seed)
    images, views = corpus.pixels.shape[:2]

    def loss() -> torch.Tensor:
        image, view = corpus.draw(rng, schedule.batch, views)
        grids = corpus.words[image, view].astype(np.int64)
        if mistakes is not None:
            chosen = rng.integers(len(mistakes["words"]), size=wrong)
            image[:wrong], view[:wrong] = mistakes["views"][chosen].T
            grids[:wrong] = mistakes["words"][chosen]
        target = torch.from_numpy(np.array(corpus.pixels[image, view])) / 255
        return picture_loss(network(torch.from_numpy(grids)), target, sharpness)

    matrices = [network.stem, *network.kernels]
    others = [p for p in network.parameters() if all(p is not m for m in matrices)]
    optimisers = [
        Muon(matrices, schedule.rate, decay=0.05),
        torch.optim.AdamW(others, schedule.rate, (0.9, 0.98), weight_decay=0.01, fused=True),
    ]
    descend(loss, optimisers, schedule, images * views, title, quiet)
