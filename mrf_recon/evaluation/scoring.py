"""Reconstruct images from their own histograms, and score the results."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mrf_recon.api import rebuild
from mrf_recon.errors import InputError
from mrf_recon.evaluation.metrics import grid_scores, image_scores
from mrf_recon.features.pyramid import Levels
from mrf_recon.inference.kernels.jit import clock
from mrf_recon.inference.registry import ConfigLike
from mrf_recon.models.model import Model
from mrf_recon.result import Reconstruction


@dataclass(frozen=True)
class Case:
    """An image as the model sees it."""

    name: str
    original: np.ndarray  # floats in [0, 1]
    words: np.ndarray

    def true_energy(self, model: Model) -> float:
        """The energy of the true grid."""
        problem = model.problem(model.pyramid().histogram(self.words))
        return problem.energy(problem.labels(self.words))

    def scores(self, image: np.ndarray, words: np.ndarray | None = None) -> dict[str, float]:
        """The picture's scores, after the grid's if there is one."""
        arranged = {} if words is None else grid_scores(words, self.words)
        return arranged | image_scores(image, self.original)


def load_cases(model: Model, images: Mapping[str, Path]) -> Iterator[Case]:
    """Each readable image. The others are named and skipped."""
    read = 0
    for name, path in images.items():
        try:
            grey = model.prepare(path)
        except InputError as error:
            logging.getLogger("mrf_recon").warning("skipped %s", error)
            continue
        read += 1
        yield Case(name, grey / 255, model.words(grey))
    if not read:
        raise InputError("none of the images could be read")


def score_case(
    case: Case,
    model: Model,
    config: ConfigLike = None,
    renderer: str | None = None,
    seed: int = 0,
    pyramid: Levels = None,
    threads: int | None = None,
) -> tuple[Reconstruction, dict[str, float]]:
    """The reconstruction from the case's histogram alone, and every score for it."""
    bag = model.features.bag(model.pyramid(pyramid).histogram(case.words), pyramid)
    started = clock.now()
    result = rebuild(model, bag, renderer, config=config, seed=seed, threads=threads)
    seconds = clock.now() - started
    energy, truth = result.solution.energy, case.true_energy(model)
    return result, case.scores(result.image, result.words) | {
        "energy": energy,
        "true energy": truth,
        "energy <= true": float(energy <= truth or math.isclose(energy, truth)),
        "seconds": seconds,
    }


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
