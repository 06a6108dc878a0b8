"""Solve a bag's MRF: once as the caller asks, or several times briefly for the network."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mrf_recon.features.bag import Bag
from mrf_recon.inference.registry import ConfigLike
from mrf_recon.inference.solution import Interrupted, Solution, Status
from mrf_recon.inference.solve import solve
from mrf_recon.models.model import Model
from mrf_recon.models.problem import Problem

Callback = Callable[[np.ndarray, float], object]  # of a word grid and its energy
# The size of a brief search. One then takes about as long on any bag: half a second on one core.
_SMALL_LATTICE = 225  # sites; a larger one leaves less to find, and gets half the effort
_POPULATION = 24
_ROUNDS_TIMES_LABELS = 8000  # a round's time grows with the labels, so their product is held
_USUAL_LABELS = 160  # with fewer, a round is no faster
_FEWEST_ROUNDS = 8


@dataclass(frozen=True)
class Solving:
    """How to search; see `reconstruct`. With no `config`, the model chooses."""

    config: ConfigLike = None
    seed: int = 0
    threads: int | None = None
    progress: bool = False
    callback: Callback | None = None


class Search(NamedTuple):
    """A problem and a labelling of it."""

    problem: Problem
    solution: Solution

    @property
    def words(self) -> np.ndarray:
        """The (rows, cols) word ids."""
        return self.problem.grid(self.solution.labels)

    @property
    def status(self) -> Status:
        """Why the solver stopped."""
        return self.solution.status

    def interrupted(self) -> "Search":
        """This labelling, as the best so far of a run that Ctrl-C has ended."""
        return self._replace(solution=dataclasses.replace(self.solution, status="interrupted"))

    def alternatives(self) -> list["Search"]:
        """What the solver's separate searches found before it merged them."""
        found = []
        for labels in self.solution.alternatives:
            energy = self.problem.energy(labels)
            solution = dataclasses.replace(self.solution, labels=labels, energy=energy)
            found.append(Search(self.problem, solution))
        return found


def search(problem: Problem, solving: Solving) -> Search:
    """One run of the solver. After Ctrl-C it is the best so far, with the status "interrupted"."""

    def report(labels: np.ndarray, energy: float) -> None:
        assert solving.callback is not None
        solving.callback(problem.grid(labels), energy)

    try:
        solution = solve(
            problem,
            solving.config,
            seed=solving.seed,
            threads=solving.threads,
            progress=solving.progress,
            callback=None if solving.callback is None else report,
        )
    except Interrupted as stop:
        solution = stop.result
    return Search(problem, solution)


def explore(model: Model, bag: Bag, solving: Solving) -> list[Search]:
    """The labellings to show the network: the most that about two seconds can find."""
    small = bag.geometry.sites <= _SMALL_LATTICE
    if not (small and bag.whole):
        return scout(model, bag, solving, 4 if small else 2)
    # One problem serves all the searches here, so the default solver can merge their findings.
    best = search(model.problem(bag), dataclasses.replace(solving, callback=None))
    return [best, *best.alternatives()]


def scout(model: Model, bag: Bag, solving: Solving, count: int) -> list[Search]:
    """Independent brief searches. Ctrl-C ends them, with the last one's status "interrupted"."""
    small = bag.geometry.sites <= _SMALL_LATTICE
    # Seeds are spawned, so that the searches for seed 1 are not those for seed 0 over again.
    seeds = np.random.SeedSequence(solving.seed).generate_state(count) >> 1
    found: list[Search] = []
    for seed in seeds.tolist():
        # Fractional counts are grouped into labels anew for each search.
        problem = found[0].problem if found and bag.whole else model.problem(bag, seed)
        rounds = _ROUNDS_TIMES_LABELS / max(problem.n_labels, _USUAL_LABELS) / (1 if small else 2)
        config = {"population": _POPULATION, "max_iter": max(round(rounds), _FEWEST_ROUNDS)}
        try:
            found.append(search(problem, Solving(config, seed, solving.threads, solving.progress)))
        except KeyboardInterrupt:  # before this search had any labelling
            if not found:
                raise
            found[-1] = found[-1].interrupted()
        if found[-1].status == "interrupted":
            break
    return found
