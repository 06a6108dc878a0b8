"""Run made-up pipelines on made-up scenes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F
from tqdm import tqdm

from mrf_recon.features.conventions import Convention
from mrf_recon.training.networks.devices import fast_products, sent
from mrf_recon.training.simulation.photos import Photos
from mrf_recon.training.simulation.pipelines import (
    PAPER,
    Family,
    Pipeline,
    draw_family,
    draw_pipeline,
)
from mrf_recon.training.simulation.scenes import draw_scenes
from mrf_recon.training.simulation.sift import describe, nearest, rooted
from mrf_recon.training.stages import Arrays

TARGET_SIDE = 128  # px; pictures are compared with their scenes at this size
_OWN_SHARE = 0.12  # of the pipelines use the model's own vocabulary, as its users' will
_KMEANS_STEPS = 8
_SAMPLES_A_WORD, _LEAST_SAMPLES = 10, 15_000
_SAMPLING_BATCH = 24


class Encoded(NamedTuple):
    """A batch of scenes, and the words that a pipeline finds in them."""

    words: torch.Tensor  # (batch, len(ys), len(xs), scales × neighbours)
    weights: torch.Tensor  # the same shape; they sum to 1 for each scale
    targets: torch.Tensor  # (batch, TARGET_SIDE, TARGET_SIDE) in [0, 1]
    negative: torch.Tensor  # (batch,)


def draw_families(count: int, most_words: int, own_words: int, seed: int) -> list[Family]:
    """The family of the model's own vocabulary, and `count` random ones."""
    rng = np.random.default_rng(seed)
    own = Family(Convention(length=1.0), PAPER, own_words)
    return [own, *(draw_family(rng, most_words) for _ in range(count))]


def learn_vocabularies(
    photos: Photos, families: Sequence[Family], seed: int, quiet: bool
) -> Arrays:
    """k-means centroids for each family but the first, under its number."""
    found = {}
    with fast_products(photos.device):
        for k in tqdm(range(1, len(families)), "vocabularies", disable=quiet):
            rng, words = np.random.default_rng([seed, k]), families[k].words
            samples: list[torch.Tensor] = []
            while sum(map(len, samples)) < max(_SAMPLES_A_WORD * words, _LEAST_SAMPLES):
                pipeline = draw_pipeline(rng, families, k, photos.sizes)
                stretched = families[k].sampling.size is not None
                scenes = draw_scenes(photos, rng, _SAMPLING_BATCH, pipeline.size, stretched)
                rows = _descriptors(scenes.greys, pipeline).flatten(0, -2)
                some = rng.permutation(len(rows))[: max(2 * words, _LEAST_SAMPLES // 4)]
                samples.append(rows[sent(some, rows.device)])
            found[str(k)] = _kmeans(torch.cat(samples), words, rng).half().cpu().numpy()
    return found


class Simulator:
    """Draws pipelines from a pool of vocabularies, and encodes scenes with them.

    Attributes
    ----------
    vocabularies : each family's centroids, square-rooted if its convention is.
    plain : the same without the root, as the network takes them.
    """

    def __init__(
        self, photos: Photos, families: Sequence[Family], vocabularies: Sequence[np.ndarray]
    ) -> None:
        self.photos, self.families, self.device = photos, families, photos.device
        self.vocabularies = [sent(centroids, self.device) for centroids in vocabularies]
        self.plain = [
            sent(family.convention.plain(centroids.astype(np.float32)), self.device)
            for family, centroids in zip(families, vocabularies, strict=True)
        ]

    def pipeline(self, rng: np.random.Generator, coarse_only: bool = False) -> Pipeline:
        """A random pipeline."""
        family = 0 if rng.random() < _OWN_SHARE else int(rng.integers(1, len(self.families)))
        return draw_pipeline(rng, self.families, family, self.photos.sizes, coarse_only)

    def encode(self, pipeline: Pipeline, rng: np.random.Generator, batch: int) -> Encoded:
        """Random scenes, through the pipeline as far as their words."""
        stretched = self.families[pipeline.family].sampling.size is not None
        greys, negative = draw_scenes(self.photos, rng, batch, pipeline.size, stretched)
        vocabulary, descriptors = self.vocabularies[pipeline.family], _descriptors(greys, pipeline)
        words = nearest(descriptors, vocabulary, pipeline.neighbours)
        weights = torch.ones(words.shape, device=self.device)
        if pipeline.neighbours > 1:
            squares = [(descriptors - vocabulary[ids]).square().sum(-1) for ids in words.unbind(-1)]
            weights = (torch.stack(squares, -1) / (-2 * pipeline.softness**2)).softmax(-1)
        side = TARGET_SIDE, TARGET_SIDE
        targets = F.interpolate(greys[:, None] / 255, side, mode="bilinear", antialias=True)[:, 0]
        return Encoded(words.flatten(3), weights.flatten(3), targets, sent(negative, self.device))


def _descriptors(greys: torch.Tensor, pipeline: Pipeline) -> torch.Tensor:
    """(batch, len(ys), len(xs), scales, 128). Each tile is described as a photo of its own."""
    sampling, (rows, cols), batch = pipeline.sampling, pipeline.tiles, len(greys)
    tiles = greys.unflatten(1, (rows, -1)).unflatten(3, (cols, -1)).transpose(2, 3).flatten(0, 2)
    ys, xs = pipeline.ys[: len(pipeline.ys) // rows], pipeline.xs[: len(pipeline.xs) // cols]
    blur = round(sampling.blur * sampling.window, 1)
    found = describe(tiles, pipeline.convention.library, ys, xs, sampling.windows, blur)
    joined = found.unflatten(0, (batch, rows, cols)).transpose(2, 3).flatten(3, 4).flatten(1, 2)
    return rooted(joined, pipeline.convention.root)


def _kmeans(samples: torch.Tensor, words: int, rng: np.random.Generator) -> torch.Tensor:
    """Lloyd's algorithm. A word that loses all its samples starts again from a random one."""

    def random_samples() -> torch.Tensor:
        return samples[sent(rng.choice(len(samples), words, replace=False), samples.device)]

    centroids = random_samples()
    for _ in range(_KMEANS_STEPS):
        ids = nearest(samples, centroids)[:, 0]
        sums = torch.zeros_like(centroids).index_add_(0, ids, samples)
        counts = samples.new_zeros(words, 1).index_add_(0, ids, torch.ones_like(samples[:, :1]))
        centroids = torch.where(counts > 0, sums / counts.clamp(min=1), random_samples())
    return centroids
