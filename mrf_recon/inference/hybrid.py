"""The default solver: message passing seeds a population, and large moves improve it."""

from dataclasses import dataclass

import numpy as np

from mrf_recon.inference.graph_search import GraphSearch
from mrf_recon.inference.grid import detect_grid
from mrf_recon.inference.grid_search import GridSearch
from mrf_recon.inference.run import Options, Run
from mrf_recon.inference.seeding import message_passing_seeds
from mrf_recon.settings import require


@dataclass(frozen=True)
class HybridOptions(Options):
    """An iteration is one round of children. With `time_limit` alone, the search uses all of it."""

    population: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, 2, 1000, "population")


def hybrid(run: Run, options: HybridOptions) -> None:
    """Search by regions on a grid with exact counts, otherwise by tabu search and fusion."""
    seeds = message_passing_seeds(run)
    if run.proven:
        return
    shape = detect_grid(run.costs) if run.costs.tight else None
    size = options.population or (GridSearch if shape else GraphSearch).population
    starts: list[np.ndarray | None] = [] if run.initial is None else [run.initial]
    starts += seeds[: size // 2]
    starts += [None] * (size - len(starts))
    search = GridSearch(run, shape, starts) if shape else GraphSearch(run, starts)
    for share in run.iterations(None if options.time_limit else search.rounds):
        run.offer(search.advance(share))
