"""The default solver: message passing seeds a population, and large moves improve it."""

from dataclasses import dataclass

import numpy as np

from mrf_recon._utils.settings import require
from mrf_recon.inference.hybrid.region_population import RegionPopulation
from mrf_recon.inference.hybrid.seeding import message_passing_seeds
from mrf_recon.inference.hybrid.tabu_population import TabuPopulation
from mrf_recon.inference.lattice import detect_grid
from mrf_recon.inference.run import Options, Run

_SPRINT_SIZE, _SPRINT_ROUNDS = 8, 70


@dataclass(frozen=True)
class HybridOptions(Options):
    """An iteration is one round of children. With `time_limit` alone, the search uses all of it."""

    population: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, 2, 1000, "population")


def hybrid(run: Run, options: HybridOptions) -> None:
    """Search by regions on a grid with exact counts, otherwise by tabu search and fusion."""
    shape = detect_grid(run.costs) if run.costs.tight else None
    size = options.population or (RegionPopulation if shape else TabuPopulation).population
    if shape and size > 2 * _SPRINT_SIZE:
        _sprint(run, shape)
    seeds = message_passing_seeds(run)
    if not len(run.costs.source):  # without edges, the assignment is the optimum
        run.offer(run.costs.assign(run.costs.unary))
        return
    if run.proven:
        return
    seeds = (seeds if run.initial is None else [run.initial, *seeds])[: size // 2]
    starts = [*seeds, *[None] * (size - len(seeds))]  # None is a random start
    search = RegionPopulation(run, shape, starts, 100) if shape else TabuPopulation(run, starts)
    for share in run.iterations(None if options.time_limit else search.rounds):
        run.offer(search.advance(share))


def _sprint(run: Run, shape: tuple[int, int]) -> None:
    """A large population improves slowly at first, so a small one gives an early answer.

    That answer stays out of the large population, whose variety it would cost.
    """
    search = RegionPopulation(run, shape, [None] * _SPRINT_SIZE, 60)
    for share in np.linspace(0, 1, min(run.options.max_iter or _SPRINT_ROUNDS, _SPRINT_ROUNDS)):
        run.offer(search.advance(float(share)))
        if run.expired:
            break
