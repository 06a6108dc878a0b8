"""Train the perceptron of `models.direct`."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from mrf_recon.models.direct import Layers
from mrf_recon.training.networks.descent import Setup, descend
from mrf_recon.training.networks.devices import sent
from mrf_recon.training.recipe import DirectRecipe


def fit_network(
    inputs: np.ndarray,
    targets: np.ndarray,
    importance: np.ndarray,
    mean: np.ndarray,
    recipe: DirectRecipe,
    setup: Setup,
) -> Layers:
    """Layers that map `inputs` to `targets`, which are components of pictures less their `mean`."""
    torch.manual_seed(setup.seed)
    x, y, offset = (sent(array, setup.device) for array in (inputs, targets, mean))
    odds = sent(importance, setup.device)
    gain, width = float(y.std()), recipe.width
    with setup.device:
        first, second = nn.Linear(x.shape[1], width), nn.Linear(width, width)
        last = nn.Linear(width, y.shape[1])

    def loss(rng: np.random.Generator, progress: float) -> torch.Tensor:
        rows = torch.multinomial(odds, recipe.batch, replacement=True)
        hidden = first(x[rows] + recipe.noise * torch.randn_like(x[rows])).relu()
        found = 2 * gain * last(F.dropout(second(F.dropout(hidden, 0.3)).relu(), 0.2))
        alike = F.cosine_similarity(found + offset, y[rows] + offset).mean()
        return 0.5 * F.mse_loss(found, y[rows]) / gain**2 - alike

    parameters = [p for layer in (first, second, last) for p in layer.parameters()]
    optimiser = torch.optim.AdamW(parameters, recipe.rate, weight_decay=0.3, fused=True)
    descend(loss, [optimiser], recipe, len(x), "direct estimate", setup)
    with torch.no_grad():
        one, two, out = (
            torch.vstack([n.weight.T, n.bias]).cpu().numpy() for n in (first, second, last)
        )
    return one, two, np.vstack([np.zeros((x.shape[1], y.shape[1]), np.float32), 2 * gain * out])
