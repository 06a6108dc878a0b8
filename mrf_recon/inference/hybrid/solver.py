"""The default solver: message passing seeds a population, and large moves improve it."""

from dataclasses import dataclass

from mrf_recon._utils.settings import require
from mrf_recon.inference.hybrid.regions.tournament import tournament
from mrf_recon.inference.hybrid.seeding import message_passing_seeds
from mrf_recon.inference.hybrid.tabu_population import TabuPopulation
from mrf_recon.inference.lattice import detect_grid
from mrf_recon.inference.run import Options, Run


@dataclass(frozen=True)
class HybridOptions(Options):
    """An iteration is one round of breeding. With `time_limit` alone, the search uses all of it."""

    population: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, 2, 1000, "population")


def hybrid(run: Run, options: HybridOptions) -> None:
    """Search by regions on a grid with exact counts, otherwise by tabu search and fusion."""
    shape = detect_grid(run.costs) if run.costs.tight else None
    seeds = message_passing_seeds(run, optional=shape is not None)
    if not len(run.costs.source):  # without edges, the assignment is the optimum
        run.offer(run.costs.assign(run.costs.unary))
        return
    if run.proven:
        return
    seeds = seeds if run.initial is None else [run.initial, *seeds]
    if shape:
        return tournament(run, shape, options.population, seeds)
    size = options.population or TabuPopulation.population
    seeds = seeds[: size // 2]
    search = TabuPopulation(run, [*seeds, *[None] * (size - len(seeds))])  # None is a random start
    for share in run.iterations(None if options.time_limit else search.rounds):
        run.offer(search.advance(share))
