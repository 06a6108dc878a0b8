"""Encoded scenes → what the network is given, and what it should answer."""

import math
from typing import NamedTuple

import numpy as np
import torch

from mrf_recon.models.network.canvas import Canvas
from mrf_recon.models.network.inputs import Bags, Conditions, Labellings, Positions
from mrf_recon.training.networks.devices import sent
from mrf_recon.training.simulation.pipelines import Pipeline
from mrf_recon.training.simulation.simulator import Encoded
from mrf_recon.training.simulation.storage import DAMAGES, binarised

_MOST_LISTED = 1280  # words over all the cells of a bag, and at most half that in one
_DAMAGED_SHARE = 0.1  # of the batches
_SHUFFLED_SHARE, _BY_COLUMN_SHARE = 0.04, 0.05  # of a batch's bags
_FRAGMENTS = 7


class Batch(NamedTuple):
    """One step's examples."""

    canvas: Canvas
    bags: Bags
    labellings: Labellings | None
    targets: torch.Tensor  # (batch, side, side) the scenes
    true_entries: torch.Tensor  # (batch, cells, n, m): where its cell lists each slot's true words
    true_weights: torch.Tensor  # the same shape; each bag's sum to 1, less any word not listed
    checks: torch.Tensor  # (batch, CHECKS) the right answers, 0 or 1
    drawable: torch.Tensor  # (batch,) 0 for a bag that was spoilt so as to train the checks


def counts_of(pipeline: Pipeline, encoded: Encoded, n_words: int) -> torch.Tensor:
    """(batch, cells, K): the finest level of each scene's vector, as it is read."""
    batch, cells = len(encoded.words), math.prod(pipeline.layout.level)
    first_entry = sent(pipeline.cell_of_point * n_words, encoded.words.device)[:, None]
    entries = (first_entry + encoded.words.flatten(1, 2)).flatten(1)
    counts = encoded.weights.new_zeros(batch, cells * n_words)
    counts = counts.scatter_add_(1, entries, encoded.weights.flatten(1)).view(batch, cells, n_words)
    return binarised(counts) if pipeline.weighting == "binary" else counts


def batch_of(
    pipeline: Pipeline,
    encoded: Encoded,
    centroids: torch.Tensor,
    rng: np.random.Generator,
    labellings: Labellings | None = None,
) -> Batch:
    """The examples. Unless `labellings` were found for them, some are damaged or spoilt."""
    device, n_words, size = centroids.device, len(centroids), len(encoded.words)
    canvas, level = Canvas(pipeline.layout), pipeline.layout.level
    counts, weighting, estimated = counts_of(pipeline, encoded, n_words), pipeline.weighting, 0.0
    most_distinct = np.bincount(pipeline.cell_of_point).max() * encoded.words.shape[3]
    may_spoil = labellings is None
    if may_spoil and rng.random() < _DAMAGED_SHARE:
        damage, estimated = DAMAGES[rng.integers(len(DAMAGES))]
        counts, most_distinct = damage(counts, centroids, rng), 4 * most_distinct
        # Values that fit no whole counts are read as soft ones.
        weighting = weighting or ("soft" if rng.random() < 0.3 else None)

    by_column = (rng.random(size) < _BY_COLUMN_SHARE) & (may_spoil and level[0] == level[1] > 1)
    if by_column.any():
        transposed = counts.unflatten(1, level).transpose(1, 2).flatten(1, 2)
        counts = torch.where(sent(by_column, device)[:, None, None], transposed, counts)
    words, shares = _listed(counts, min(most_distinct, _MOST_LISTED // max(math.prod(level), 2)))
    positions = Positions(*(sent(array, device) for array in Positions.of(canvas)))
    true_entries, true_weights = _truth(pipeline, canvas, encoded, words, shares, n_words, rng)
    true_weights = true_weights * positions.slot_mass / math.prod(level)

    shuffled = (rng.random(size) < _SHUFFLED_SHARE) & may_spoil
    other_ids = sent(rng.permutation(n_words), device)[words]
    words = torch.where(sent(shuffled, device)[:, None, None], other_ids, words)

    convention, sampling = pipeline.convention, pipeline.sampling
    conditions = Conditions.of(n_words, convention, sampling, weighting, canvas, estimated)
    bags = Bags(centroids, words, shares, sent(np.tile(conditions, (size, 1)), device), positions)
    wrong = sent(np.c_[shuffled, by_column | pipeline.misread], device)
    checks = torch.cat([wrong, encoded.negative[:, None]], 1).float()
    drawable = sent(1.0 - (shuffled | by_column), device)
    return Batch(
        canvas, bags, labellings, encoded.targets, true_entries, true_weights, checks, drawable
    )


def scrambled_truth(pipeline: Pipeline, encoded: Encoded, rng: np.random.Generator) -> Labellings:
    """A cheap stand-in for searches: true grids in which some fragments have been moved."""
    device = encoded.words.device
    batch, searches = len(encoded.words), int(rng.integers(1, 4))
    shape = pipeline.layout.geometry.shape

    def uniform(*sizes: int) -> torch.Tensor:
        return torch.rand(sizes, device=device)

    sites = sent(np.indices(shape).reshape(2, -1).T, device)
    sides = sent(np.array(shape), device)
    seeds = uniform(batch, searches, _FRAGMENTS, 1, 2) * sides
    fragment = (sites - seeds).square().sum(-1).argmin(2)  # (batch, searches, sites)
    moved = uniform(batch, searches, _FRAGMENTS, 1) < 1.4 * uniform(batch, 1, 1, 1) - 0.2
    shifts = (uniform(batch, searches, _FRAGMENTS, 2) * sides).long() * moved
    sources = (sites + shifts.gather(2, fragment[..., None].expand(-1, -1, -1, 2))) % sides

    points = sent(_points_at_sites(pipeline, np.zeros(2)), device)
    typical = len(pipeline.sampling.windows) // 2 * pipeline.neighbours
    true_words = encoded.words[..., typical].flatten(1)[:, points]
    found = true_words.gather(1, (sources[..., 0] * sides[1] + sources[..., 1]).flatten(1))
    words = found.view(batch, searches, *shape, 1)
    return Labellings(words, torch.ones(words.shape, device=device), simulated=True)


def _listed(counts: torch.Tensor, most: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each cell's commonest words and their shares. Ties fall at random."""
    length = min(-(-int(most) // 8) * 8, counts.shape[2])  # a GPU is fastest on multiples of 8
    words = (counts * (1 + 1e-3 * torch.rand_like(counts))).topk(length, sorted=False).indices
    kept = counts.gather(2, words) + 1e-9
    return words, kept / kept.sum(2, keepdim=True)


def _truth(
    pipeline: Pipeline,
    canvas: Canvas,
    encoded: Encoded,
    listed: torch.Tensor,
    shares: torch.Tensor,
    n_words: int,
    rng: np.random.Generator,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The words of a window at each slot's site, as entries of its cell's list, with weights."""
    # A site stands for an area, so the window is taken from anywhere in that.
    points = _points_at_sites(pipeline, rng.uniform(-0.5, 0.5, 2))
    point_of_slot = sent(points[canvas.sites_of_cell], listed.device)
    words = encoded.words.flatten(1, 2)[:, point_of_slot]
    weights = encoded.weights.flatten(1, 2)[:, point_of_slot] / len(pipeline.sampling.windows)

    places = torch.arange(listed.shape[2], device=listed.device).where(shares > 1e-6, -1)
    entry_of_word = listed.new_full((*listed.shape[:2], n_words), -1).scatter_(2, listed, places)
    entries = entry_of_word.gather(2, words.flatten(2)).view(words.shape)
    return entries.clamp(min=0), weights * (entries >= 0)


def _points_at_sites(pipeline: Pipeline, offset: np.ndarray) -> np.ndarray:
    """(sites,): the window nearest each site in the same pyramid cell, after a shift in sites."""
    layout, nearest = pipeline.layout, []
    for axis, (sites, points) in enumerate([(layout.ys, pipeline.ys), (layout.xs, pipeline.xs)]):
        wanted, found = sites / layout.size[axis], points / pipeline.size[axis]
        cells = layout.level[axis]
        other_cell = np.floor(wanted * cells)[:, None] != np.floor(found * cells)
        wanted = wanted + 0.98 * offset[axis] * (wanted[1] - wanted[0])
        nearest.append((np.abs(wanted[:, None] - found) + other_cell).argmin(axis=1))
    return (nearest[0][:, None] * len(pipeline.xs) + nearest[1]).ravel()
