"""The hybrid's search on a lattice: small tribes evolve apart, and their best members merge.

A heat is several tribes of three, on costs with some guidance added. They then merge into two, on
the costs themselves, and the winners of every heat meet in a final. Each tribe has its own random
numbers and a fixed amount of work in each round, so the result is the same on any number of
threads, and no thread waits long for another.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from mrf_recon.inference.hybrid.regions.board import (
    Board,
    Layout,
    build_board,
    empty_layouts,
    lay,
    offsets_of,
)
from mrf_recon.inference.hybrid.regions.breeding import Tribe, evolve
from mrf_recon.inference.hybrid.regions.guide import PRODUCTS, STYLES, guidance, neighbour_odds
from mrf_recon.inference.hybrid.regions.proposals import GIVEN, GROW, TUNED_SITES
from mrf_recon.inference.hybrid.regions.scratch import new_scratch
from mrf_recon.inference.local_search.driver import draw_seed
from mrf_recon.inference.rounding import random_labels
from mrf_recon.inference.run import Run

POPULATION, ROUNDS = 96, 80
_SMALL_TRIBE, _TRIBE, _HEAT = 3, 6, 24  # members
_FINAL = 0.3  # its share of the search
_WORK = 2000  # rows summed in a round, for each member of the population
_ENTRIES_A_CALL = 2e8  # of the tables; some milliseconds
_GUIDED_LABELS = range(16, 513)
_AGREEMENT = 0.85  # the share of sites on which three separate searches must agree to end early


class _Team:
    """A tribe with its scratch space. None stands for a member that is grown from nothing."""

    def __init__(self, run: Run, board: Board, starts: Sequence[np.ndarray | None]) -> None:
        self.run, self.board, size, costs = run, board, len(starts), run.costs
        self.work, self.quota = new_scratch(board, draw_seed(run.rng)), 0.0
        births = np.array([GROW if start is None else GIVEN for start in starts])
        self.tribe = Tribe(
            *empty_layouts(board, size + 1),
            np.zeros(size),
            births,
            np.arange(size),
            np.zeros(1, np.int64),
        )
        anyhow = random_labels(costs.n_sites, costs.n_labels, costs.capacity, run.rng)
        for k, start in enumerate(starts):
            self._seat(k, anyhow if start is None else start)

    def _seat(self, k: int, labels: np.ndarray) -> None:
        """Make these labels member k."""
        member, placed = Layout(self.tribe.labels[k], self.tribe.paid[k]), self.work.target
        placed[self.board.plan.places] = labels
        self.tribe.energy[k] = lay(self.board, member, placed)

    @property
    def energy(self) -> float:
        """The best member's."""
        return float(self.tribe.energy.min())

    def ranked(self) -> list[np.ndarray]:
        """The members' labels, best first."""
        order = np.argsort(self.tribe.energy, kind="stable")
        return list(self.tribe.labels[np.ix_(order, self.board.plan.places)])

    def advance(self, work: float, temperature: float) -> None:
        """Breed, in calls short enough for the time limit and Ctrl-C."""
        self.quota += work
        step, spent = 1 + _ENTRIES_A_CALL / self.board.tables[0].size, self.work.spent
        while spent[0] < self.quota and not (self.run.expired and spent[0]):
            evolve(self.board, self.tribe, self.work, min(self.quota, spent[0] + step), temperature)


def _best_of(teams: Sequence[_Team], size: int) -> list[np.ndarray]:
    """Every team's best member, then every second best, and so on."""
    ranks = itertools.zip_longest(
        *(team.ranked() for team in sorted(teams, key=lambda t: t.energy))
    )
    return [labels for rank in ranks for labels in rank if labels is not None][:size]


class _Clock:
    """Hands out the run's rounds to one stage after another."""

    def __init__(self, run: Run, rounds: Iterator[float], work: float) -> None:
        self.run, self.rounds, self.work = run, rounds, work
        self.share: float | None = next(rounds)

    def stage(self, teams: list[_Team], length: float) -> None:
        """Evolve the teams for this share of the search, cooling as they go."""
        start, lowest = self.share or 0.0, np.inf
        while self.share is not None and self.share < start + length - 1e-9:
            work, heat = self.work / len(teams), 1.1 * (1 - (self.share - start) / length)
            self.run.map(lambda team, w=work, t=heat: team.advance(w, t), teams)  # type: ignore[misc]
            best = min(teams, key=lambda team: team.energy)
            if best.energy < lowest:
                lowest = best.energy
                self.run.offer(best.ranked()[0])
            self.share = next(self.rounds, None)


def _boards(run: Run, shape: tuple[int, int], heats: int, work: float) -> list[Board]:
    """One for each heat, then the final's. Guidance is used if it is cheap beside the search."""
    costs, limit = run.costs, run.options.time_limit or np.inf
    seconds = PRODUCTS * costs.n_labels**3 / 1e10  # cautious guesses, like the next
    if costs.n_labels not in _GUIDED_LABELS or seconds > min(
        limit / 3, work * costs.n_labels / 4e8
    ):
        return [build_board(costs, shape, {})] * (heats + 1)
    rounds = neighbour_odds(costs, shape, offsets_of(costs, shape[1]))
    added = [*(guidance(rounds, heat) for heat in range(min(heats, STYLES))), {}]
    *guided, plain = run.map(lambda own: build_board(costs, shape, own), added)
    return [*(guided * heats)[:heats], plain]


def tournament(
    run: Run, shape: tuple[int, int], population: int | None, seeds: list[np.ndarray]
) -> None:
    """Needs exact counts. Unless the effort is given, it ends once three searches agree."""
    options, work = run.options, _WORK * (population or POPULATION)
    # A large lattice gets the same work, spent on fewer members.
    size = population or int(np.clip(POPULATION * TUNED_SITES / run.costs.n_sites, 12, POPULATION))
    heats = max(1, min(round(size / _HEAT), (options.max_iter or ROUNDS) // 8))
    *boards, plain = _boards(run, shape, heats, work * (options.max_iter or ROUNDS))
    clock = _Clock(run, run.iterations(None if options.time_limit else ROUNDS), work)
    length, winners = (1 - _FINAL) / heats / 2, list[np.ndarray]()
    starts = [*seeds[: size // 2], *[None] * size][:size]
    for heat, board in enumerate(boards):
        own = starts[heat::heats]
        count = max(1, len(own) // _SMALL_TRIBE)
        teams = [_Team(run, board, own[k::count]) for k in range(count)]
        clock.stage(teams, length)
        teams = [_Team(run, plain, _best_of(teams[k::2], _TRIBE)) for k in range(min(2, count))]
        clock.stage(teams, length)
        run.alternatives = winners = sorted(
            winners + _best_of(teams, len(teams)), key=run.costs.energy
        )
        same = sum((other == winners[0]).mean() >= _AGREEMENT for other in winners)
        agreed = same >= 3 and not (options.max_iter or options.time_limit)
        if agreed or clock.share is None:
            break
    if clock.share is not None:
        finalists = [*winners, *_best_of(teams, 2 * _TRIBE)[len(teams) :]][
            : max(_TRIBE, len(winners))
        ]
        teams = [_Team(run, plain, finalists) for _ in teams]
        clock.stage(teams, _FINAL / 4 if agreed else 1.001 - clock.share)
