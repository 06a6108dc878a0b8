"""Reconstruct images from their own histograms, and score the results."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mrf_recon.api import rebuild
from mrf_recon.errors import InputError
from mrf_recon.evaluation.metrics import grid_scores, image_scores
from mrf_recon.features.bag import Bag
from mrf_recon.features.grid import GridFeatures
from mrf_recon.features.images import load_grey, luma, resized
from mrf_recon.features.opaque import OpaqueFeatures
from mrf_recon.inference.kernels.jit import clock
from mrf_recon.inference.registry import ConfigLike
from mrf_recon.models.model import Model
from mrf_recon.models.search import Solving
from mrf_recon.result import Reconstruction


@dataclass(frozen=True)
class Case:
    """A photo as the model sees it, its vector, and its true grid if the model has one."""

    name: str
    original: np.ndarray  # floats in [0, 1]
    vector: np.ndarray
    words: np.ndarray | None

    def true_energies(self, model: Model) -> tuple[float, float]:
        """The energy of the true grid, and of the local minimum below it."""
        assert self.words is not None
        problem = model.problem(
            Bag.of_grid(self.words, model.n_words, model.word_features.layout())
        )
        true, descended = problem.labels(self.words), problem.descended(self.words)
        return problem.energy(true), problem.energy(descended)

    def scores(self, image: np.ndarray, words: np.ndarray | None = None) -> dict[str, float]:
        """The picture's scores, at its own size, after the grid's if there is one."""
        arranged = {} if words is None or self.words is None else grid_scores(words, self.words)
        return arranged | image_scores(*comparable(image, self.original))


def comparable(image: np.ndarray, original: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A picture in grey, and the original at its size."""
    image = luma(image)
    same = image.shape == original.shape
    return image, original if same else resized(original, image.shape).clip(0, 1)


def load_cases(
    model: Model, images: Mapping[str, Path], vectors: Mapping[str, np.ndarray] | None = None
) -> Iterator[Case]:
    """Each usable photo, with its stored vector or else the model's. The others are named."""
    read, features = 0, model.word_features if vectors is None else model.features
    for name, path in images.items():
        try:
            if isinstance(features, OpaqueFeatures):
                assert vectors is not None
                case = Case(name, load_grey(path) / 255, features.vector(vectors[name]), None)
            else:
                grey = features.prepare(path)
                vector = features.encode(grey) if vectors is None else vectors[name]
                features.bags(vector)
                has_grid = vectors is None and isinstance(features, GridFeatures)
                case = Case(name, grey / 255, vector, features.words(grey) if has_grid else None)
        except InputError as error:
            logging.getLogger("mrf_recon").warning(
                "skipped %s", error if str(path) in str(error) else f"{name}: {error}"
            )
            continue
        read += 1
        yield case
    if not read:
        raise InputError("none of the images could be used")


def score_case(
    case: Case,
    model: Model,
    config: ConfigLike = None,
    renderer: str | None = None,
    seed: int = 0,
    threads: int | None = None,
) -> tuple[Reconstruction, dict[str, float]]:
    """The reconstruction from the case's vector alone, and every score for it."""
    started = clock.now()
    result = rebuild(model, case.vector, Solving(config, seed, threads), renderer)
    seconds = clock.now() - started
    words = None if case.words is None else result.words
    scores = case.scores(result.image, words) | {"confidence": result.confidence}
    if case.words is not None and result.solution is not None:
        energy, (true, descended) = result.solution.energy, case.true_energies(model)
        slack = 1e-9 * abs(true)
        scores |= {
            "energy": energy,
            "true energy": true,
            "energy <= true": float(energy <= true + slack),
            "beats descended": float(energy < descended - slack),
            "misses descended": float(energy > descended + slack),
        }
    return result, scores | {"seconds": seconds}


def mean_scores(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The mean of each score."""
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def format_table(rows: Mapping[str, Mapping[str, float | str]], corner: str = "") -> str:
    """Named rows of named values as an aligned Markdown table."""

    def text(value: float | str) -> str:
        if isinstance(value, str | int):
            return str(value)
        return f"{value:.3f}" if abs(value) < 100 else f"{value:.1f}"

    columns = list(dict.fromkeys(name for row in rows.values() for name in row))
    cells = [[corner, *columns]]
    cells += [
        [name, *(text(row.get(column, "")) for column in columns)] for name, row in rows.items()
    ]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)
