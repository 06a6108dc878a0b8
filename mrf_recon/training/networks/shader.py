"""Train the network of `rendering.shader`."""

import numpy as np
import torch
from torch.nn import functional as F

from mrf_recon.rendering import shader
from mrf_recon.rendering.shader import BLOCKS, CELLS, CONDITIONS, POOLED, SIDE, SITES
from mrf_recon.training.data.pipelines import FAMILIES, GRID
from mrf_recon.training.networks.descent import descend
from mrf_recon.training.networks.muon import Muon
from mrf_recon.training.recipe import Schedule
from mrf_recon.training.stages import Arrays

_PLACED, _WIDTH, _BRIEF = 24, 128, 24
_CELL_PATCH, _SITE_PATCH = 16, 6  # px
_INNER = ("word", "cell", "sites", "own", "whole", "gather", "scatter", "paint_in")
_LEVELS = [(4, 4)] * 3 + [(2, 2)] * 2 + [(1, 1)] * 10 + [(3, 3), (3, 1)]


def _initial() -> dict[str, torch.Tensor]:
    word, sites = POOLED + _PLACED, (SITES // CELLS) ** 2 * _PLACED
    layers = {"word": (128, word, 1.0), "cell": (2 * POOLED, _WIDTH, 2.0)}
    layers |= {"sites": (sites, _WIDTH, 1.0), "context": (_WIDTH, sites, 0.1)}
    mlps = {"word": (128, 192, word), "paint": (_WIDTH, 256, _CELL_PATCH**2)}
    mlps["detail"] = _PLACED, 48, _SITE_PATCH**2
    for k in range(BLOCKS):
        layers |= {f"told{k}": (CONDITIONS, _WIDTH, 0.1), f"gather{k}": (_WIDTH, _BRIEF, 1.0)}
        layers[f"scatter{k}"] = _BRIEF, _WIDTH, 1.0
        mlps[f"own{k}"] = _WIDTH, 2 * _WIDTH, _WIDTH
        mlps[f"whole{k}"] = CELLS**2 * _BRIEF, 256, CELLS**2 * _BRIEF
    for name, (inputs, hidden, outputs) in mlps.items():
        layers |= {f"{name}_in": (inputs, hidden, 1.4), f"{name}_out": (hidden, outputs, 0.2)}
    weights = {"places": 0.2 * torch.randn(CELLS**2, _WIDTH)}
    for name, (inputs, outputs, gain) in layers.items():
        weights[name] = torch.randn(inputs, outputs) * gain / inputs**0.5
        weights[f"{name}_bias"] = torch.zeros(outputs)
    return {name: tensor.requires_grad_() for name, tensor in weights.items()}


def _blend(count: int, patch: int) -> torch.Tensor:
    """(SIDE, count × patch): tapers a row of patches and lays them over each other."""
    step = SIDE // count
    which, within = np.divmod(np.arange(count * patch), patch)
    lands = np.arange(SIDE)[:, None] == which * step + within - (patch - step) // 2
    taper = lands * np.sin(np.pi * (within + 0.5) / patch) ** 2
    return torch.from_numpy(0.25 * taper / taper.sum(axis=1, keepdims=True)).float()


def _jumbled(words: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """True grids with each part pushed aside by up to about half a cell, as a search might."""
    batch = len(words)
    shifts = torch.from_numpy(
        rng.normal(size=(batch, 2, 7, 7)) * rng.uniform(0, 2.2, (batch, 1, 1, 1))
    )
    moved = F.interpolate(shifts, GRID, mode="bilinear").numpy() + np.indices((GRID, GRID))
    ys, xs = np.rint(moved).clip(0, GRID - 1).astype(int).swapaxes(0, 1)
    return words[np.arange(batch)[:, None, None], ys, xs]


def _altered(
    centroids: np.ndarray, words: np.ndarray, pictures: np.ndarray, how: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mirror, turn over, transpose and invert. Each only permutes a descriptor's values."""
    cells, bins = centroids.reshape(-1, 4, 4, 8), np.arange(8)
    for axis, turned in ((2, 4 - bins), (1, -bins)):
        if how[2 - axis]:
            cells = np.flip(cells, axis)[..., turned]
            words, pictures = np.flip(words, axis), np.flip(pictures, axis)
    if how[2]:
        cells = cells.swapaxes(1, 2)[..., 6 - bins]
        words, pictures = words.swapaxes(1, 2), pictures.swapaxes(1, 2)
    if how[3]:
        cells, pictures = cells[..., bins - 4], 255 - pictures
    return cells.reshape(-1, 128), words, pictures


def _loss(
    weights: dict[str, torch.Tensor],
    data: Arrays,
    batch: int,
    source: str,
    rng: np.random.Generator,
) -> torch.Tensor:
    """One random pipeline's loss on random crops, with words "solved", "jumbled" or "unplaced"."""
    family, k = rng.integers(len(FAMILIES)), rng.integers(3)
    usable = (data["family"] == family) & ((data["solved"][:, k, 0] >= 0) | (source != "solved"))
    chosen = rng.choice(len(usable), batch, p=usable * data["weight"] / (usable @ data["weight"]))
    how = (rng.random(4) < 0.5) & np.array([True, *[rng.random() < 0.45] * 3])
    centroids, words, pictures = _altered(
        data[f"vocabulary {family} {k}"],
        data["solved" if source == "solved" else "words"][chosen, k].reshape(batch, GRID, GRID),
        data["thumbnail"][chosen],
        how,
    )
    window = FAMILIES[family][2][k][0] / data["size"][chosen][:, :: -1 if how[2] else 1]
    cropped, margin = rng.random(batch) < 0.65, rng.choice([0, 0, 0.375, 0.5], batch)
    span = 1 - 0.4 * rng.random((batch, 2)) * cropped[:, None]
    low, level = (1 - span) * rng.random((batch, 2)), _LEVELS[rng.integers(len(_LEVELS))]
    level = level if source == "unplaced" else (CELLS, CELLS)
    # Where each row and column of sites falls in the crop, from 0 to 1.
    at = (np.linspace(0, 0.999, GRID) - low[..., None]) / span[..., None]
    edge = np.minimum(margin[:, None] * window / span, 0.2)[..., None]
    inside, cell = (at >= edge) & (at < 1 - edge), (at * np.reshape(level, (2, 1))).astype(int)
    index = (np.arange(batch)[:, None, None] * level[0] + cell[:, 0, :, None]) * level[1]
    index = (index + cell[:, 1, None]) * len(centroids) + words
    shape = batch, level[0] * level[1], len(centroids)
    counts = np.bincount(index[inside[:, 0, :, None] & inside[:, 1, None]], None, np.prod(shape))

    inputs = shader.centroid_inputs(centroids) + rng.normal(0, 0.1, centroids.shape)
    pooled = torch.from_numpy(shader.pooling(counts.reshape(shape).astype(np.float32)))
    embedded = shader.embed(weights, torch.from_numpy(inputs).float())
    pooled = (pooled @ embedded[:, :POOLED]).flatten(2)
    placed = torch.zeros(batch, SITES, SITES, _PLACED)
    if source != "unplaced":
        grids = _jumbled(words, rng) if source == "jumbled" else words
        placed = F.embedding(
            torch.from_numpy(grids.astype(np.int64)), embedded[:, POOLED:].contiguous()
        )
        down, across = torch.from_numpy(shader.resampling(at, inside)).unbind(1)
        placed = across[:, None] @ (down @ placed.flatten(2)).view(batch, SITES, GRID, -1)
    spread = np.kron(shader.overlaps(level[0], CELLS), shader.overlaps(level[1], CELLS))
    share = np.sqrt((window / span).prod(axis=1)) * rng.lognormal(0, 0.15, batch)
    told = [
        shader.conditions(len(centroids), level, w, m, (source == "solved", c, how[1:].any()))
        for w, m, c in zip(share, margin, cropped, strict=True)
    ]
    image = shader.shade(
        weights, torch.from_numpy(spread) @ pooled, placed, torch.tensor(np.array(told))
    )

    box = np.zeros((batch, 2, 3), np.float32)
    box[:, 0, 0], box[:, 1, 1], box[:, :, 2] = *span.T[::-1], (2 * low + span - 1)[:, ::-1]
    whole = torch.from_numpy(pictures / np.float32(255))[:, None]
    where = F.affine_grid(torch.from_numpy(box), list(whole.shape), align_corners=False)
    target = F.grid_sample(whole, where, padding_mode="border", align_corners=False)
    target = F.adaptive_avg_pool2d(target, SIDE)[:, 0]
    x, y = (z.flatten(1) - z.mean((1, 2))[:, None] for z in (image, target))
    return 1 - F.cosine_similarity(x, y, eps=0.1).mean() + 4 * F.mse_loss(image, target)


def fit_shader(data: Arrays, schedule: Schedule, seed: int, quiet: bool) -> Arrays:
    """The network's weights, from `encode_pipelines`, with `solved` and each photo's `weight`."""
    torch.manual_seed(seed)
    rng, learned = np.random.default_rng(seed), _initial()
    weights = learned | {
        "cell_blend": _blend(CELLS, _CELL_PATCH),
        "site_blend": _blend(SITES, _SITE_PATCH),
    }
    inner = [w for name, w in learned.items() if w.ndim == 2 and name.startswith(_INNER)]
    others = [w for w in learned.values() if all(w is not matrix for matrix in inner)]
    optimisers = [
        Muon(inner, schedule.rate, decay=0.1),
        torch.optim.AdamW(others, schedule.rate, (0.9, 0.98), weight_decay=0.05, fused=True),
    ]

    def loss() -> torch.Tensor:
        sources = ["solved", "jumbled", "unplaced"]
        return torch.stack(
            [_loss(weights, data, schedule.batch // 3, s, rng) for s in sources]
        ).mean()

    descend(loss, optimisers, schedule, len(data["family"]), "shader", quiet)
    return {name: tensor.detach().half().numpy() for name, tensor in weights.items()}
