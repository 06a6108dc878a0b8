"""Search for a bag's layout, and gather the pictures and the signs of success that follow."""

import dataclasses
import itertools
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from mrf_recon._utils.threads import one_blas_thread
from mrf_recon._utils.validation import first
from mrf_recon.evaluation.metrics import xcorr
from mrf_recon.features.bag import Bag
from mrf_recon.features.geometry import offset_pairs
from mrf_recon.features.grid import GridFeatures
from mrf_recon.features.sift import Gradients
from mrf_recon.inference.registry import ConfigLike, read_config
from mrf_recon.inference.solution import Interrupted, Solution
from mrf_recon.inference.solve import solve
from mrf_recon.models.cohesion import cohesion
from mrf_recon.models.finish import shading
from mrf_recon.models.model import Model
from mrf_recon.models.palette import Palette
from mrf_recon.models.problem import Problem
from mrf_recon.rendering.blend import resized

Kind = Literal["exact", "loose", "cells", "foreign"]
GENERIC_SIGNS = 6  # the first signs, which need no particular descriptor
_TEMPERATURE = 0.35  # energy a site
_SMALL = 225  # sites
_ROUNDS = 8000  # of each search, times its labels


class Search(NamedTuple):
    """One solved lattice."""

    palette: Palette
    solution: Solution
    bonds: tuple[float, float]


@dataclass(frozen=True, eq=False)
class Sketch:
    """`pictures` are the lattice's and, where it is to be blended, the other estimates."""

    kind: Kind
    pictures: list[np.ndarray]
    signs: np.ndarray
    cohesion: float


def kind_of_bag(model: Model, bag: Bag) -> Kind:
    """Which `Blend` applies.

    "exact" is one word a site of the model's own lattice, and "foreign" any bag of a descriptor
    other than SIFT: their picture is the renderer's. The rest are blended with the shader's.
    They are "cells" if a fine pyramid all but fixes the layout, and otherwise "loose".
    """
    if model.word_features.convention is None:
        return "foreign"
    if isinstance(model.features, GridFeatures) and bag.whole:
        return "exact"
    return "cells" if min(bag.layout.level) > 2 else "loose"


def search_of(problem: Problem, solution: Solution) -> Search:
    """A solution, with what the confidence needs of its problem."""
    return Search(problem.palette, solution, _bonds(problem, solution.labels))


def search(
    model: Model, bag: Bag, config: ConfigLike, seed: int, threads: int | None, progress: bool
) -> list[Search]:
    """One search, or several where their mean picture is the better guess. The best comes first.

    They share any time limit, and a lone search is followed by its solver's alternatives.
    After Ctrl-C the last one's status is "interrupted".
    """
    kind = kind_of_bag(model, bag)
    count = {"loose": 4 if bag.geometry.sites <= _SMALL else 2, "cells": 2}.get(kind, 1)
    settings, found = read_config(config), []
    if settings["time_limit"]:
        settings["time_limit"] /= count
    for k in range(count):
        if not (k and bag.whole):
            problem = model.problem(bag, seed + k)
        effort = _effort(problem, kind, settings) if count > 1 else {}
        try:
            solution = solve(
                problem, settings | effort, seed=seed + k, threads=threads, progress=progress
            )
        except KeyboardInterrupt as stop:
            if isinstance(stop, Interrupted):
                found.append(search_of(problem, stop.result))
            if not found:
                raise
            raise Interrupted(found[::-1]) from None
        found.append(search_of(problem, solution))
    for labels in solution.alternatives if count == 1 else []:
        other = dataclasses.replace(solution, labels=labels, energy=problem.energy(labels))
        found.append(found[0]._replace(solution=other))
    # Only searches of the same labels have energies that can be compared.
    return sorted(found, key=lambda one: one.solution.energy) if bag.whole else found


def _effort(problem: Problem, kind: Kind, settings: dict[str, object]) -> dict[str, int]:
    """If the caller has not sized the hybrid search, a size that takes the same time on any bag."""
    sized = any(settings.get(name) for name in ("max_iter", "time_limit", "population"))
    if sized or settings["solver"] != "hybrid":
        return {}
    if kind == "cells":  # a fine pyramid leaves little to search for
        return {"population": 6, "max_iter": 30}
    # A large lattice without one leaves little to find.
    rounds = _ROUNDS / max(problem.n_labels, 160) / (2 if problem.n_sites > _SMALL else 1)
    return {"population": 24, "max_iter": max(round(rounds), 8)}


def drawn(model: Model, bag: Bag, searches: list[Search], renderer: str) -> list[np.ndarray]:
    """The renderer's whole picture of each search."""
    pictures = []
    with one_blas_thread():
        for palette, solution, _ in searches:
            part, ids = palette.view(model.renderers[renderer])
            grid = ids[solution.labels].reshape(bag.geometry.shape)
            pictures.append(np.clip(part.render(grid, bag.geometry), 0, 1))
    return pictures


def framed(bag: Bag, searches: list[Search], pictures: list[np.ndarray]) -> np.ndarray:
    """The photo's part of the searches' mean picture, in which a lower energy counts for more."""
    energies = np.array([one.solution.energy for one in searches])
    weights = np.exp((energies.min() - energies) / (_TEMPERATURE * bag.geometry.sites))
    return bag.layout.frame(np.average(pictures, 0, weights)).clip(0, 1)


def sketch(model: Model, bag: Bag, searches: list[Search], shader: dict[str, np.ndarray]) -> Sketch:
    """Everything that a `Blend` takes."""
    kind, layout, renderer = kind_of_bag(model, bag), bag.layout, model.renderer_name()
    whole = drawn(model, bag, searches, renderer)
    pictures, score = [framed(bag, searches, whole)], cohesion(model, bag)
    signs = [
        *np.mean([one.bonds for one in searches], axis=0),
        np.log1p(max(score, 0)),
        np.log(len(bag.counts)),
        np.log(model.n_words),
        np.log(len(bag.words) / bag.geometry.sites),
    ]
    if (convention := model.word_features.convention) is not None:
        plain = convention.plain(model.vocabulary)
        with one_blas_thread():
            shaded = shading(shader, plain, bag, [])
            faithful = np.mean(
                [_faithfulness(p, plain, bag, s) for p, s in zip(whole, searches, strict=True)]
            )
            signs += [faithful, xcorr(resized(pictures[0], shaded.shape), shaded)]
            if kind == "cells":
                shaded = shading(
                    shader, plain, bag, [(s.palette, s.solution.labels) for s in searches]
                )
        signs += [np.log(p.std() + 0.01) for p in (pictures[0], shaded)]
        if kind == "exact":
            others = [xcorr(pictures[0], other) - 1 for other in whole[1:]]
            signs += [np.mean(others or [0]), float(len(others) > 1)]
        else:
            pairs = [xcorr(a, b) for a, b in itertools.combinations(whole, 2)]
            signs += [
                np.mean(pairs or [0.7]),
                np.log(layout.window / np.sqrt(np.prod(layout.size))),
                float(bag.whole),
            ]
            pictures.append(shaded)
    if model.direct is not None and kind in ("loose", "cells"):
        pictures.append(model.direct.picture(direct_inputs(bag)))
    return Sketch(kind, pictures, np.array(signs), score)


def direct_inputs(bag: Bag) -> np.ndarray:
    """What a direct estimate sees of a bag: each cell's shares, however they were stored."""
    return (bag.counts / np.maximum(bag.counts.sum(axis=1, keepdims=True), 1e-9)).ravel()


def _faithfulness(picture: np.ndarray, plain: np.ndarray, bag: Bag, found: Search) -> float:
    """How like its words a picture is when described again. Seams between fragments lower it."""
    geometry = bag.geometry
    ys, xs = geometry.centres(0), geometry.centres(1)
    again = Gradients(255 * picture, "opencv").describe(ys, xs, geometry.window).reshape(-1, 128)
    words = plain[found.palette.words[found.solution.labels]]
    weight = np.linalg.norm(words, axis=1) > 0.3  # a flat word has no direction
    pair = [rows - rows.mean(axis=1, keepdims=True) for rows in (again, words)]
    lengths = np.prod([np.linalg.norm(rows, axis=1) + 1e-6 for rows in pair], axis=0)
    return float((weight @ (np.einsum("nd,nd->n", *pair) / lengths) + 0.8) / (weight.sum() + 1))


def _bonds(problem: Problem, labels: np.ndarray) -> tuple[float, float]:
    """How far adjacent words are from each other's best match, and the largest fragment's share."""
    pairs, gaps = [], []
    for offset in ((0, 1), (1, 0)):
        ends = offset_pairs(problem.lattice, offset)
        if len(ends) and (edge := first((problem.edges == ends[0]).all(axis=1))) is not None:
            table = problem.pairwise[problem.table_index[edge]]
            a, b = labels[ends].T
            low = (table.min(axis=1)[a] + table.min(axis=0)[b]) / 2
            usual = (table.mean(axis=1)[a] + table.mean(axis=0)[b]) / 2
            gaps.append((table[a, b] - low) / (usual - low + 1e-6))
            pairs.append(ends)
    if not gaps:
        return 1.0, 0.0
    gap, n = np.concatenate(gaps), problem.n_sites
    firm = np.concatenate(pairs)[gap < 0.15]
    links = sparse.coo_array((np.ones(len(firm)), tuple(firm.T)), (n, n))
    largest = np.bincount(csgraph.connected_components(links, directed=False)[1]).max()
    return float(np.sqrt(np.mean(gap.clip(0, 1) ** 2))), largest / n
