"""The hybrid's moves on any graph: crossover, reheating, tabu search and fusion."""

from typing import Any

import numpy as np

from mrf_recon.inference.hybrid.fusion import fuse
from mrf_recon.inference.kernels.field import new_state, set_labels
from mrf_recon.inference.kernels.tabu import climb, scan_size
from mrf_recon.inference.local_search.driver import cool, draw_seed, scan_memory, settle
from mrf_recon.inference.rounding import random_labels, repair
from mrf_recon.inference.run import Run

_WORK = 8_000_000  # moves scored for one child, in each of annealing and tabu search
_PATIENCE = 12  # rounds without progress before a member starts afresh


class _Member:
    def __init__(self, run: Run, labels: np.ndarray | None) -> None:
        self.rng = np.random.default_rng(draw_seed(run.rng))
        self.labels: Any = labels  # None until its first child
        self.energy = np.inf if labels is None else run.costs.energy(labels)
        self.idle = 0


class TabuPopulation:
    """A population in which each member makes one child a round, and keeps it if it is better."""

    population = 10
    rounds = 30

    def __init__(self, run: Run, starts: list[np.ndarray | None]) -> None:
        self.run = run
        self.members = [_Member(run, labels) for labels in starts]
        n, scan = run.costs.n_sites, scan_size(run.graph) + len(run.graph.arcs)
        self.sweeps = int(np.clip(_WORK // (2 * scan), 30, 20 * n))
        self.steps = int(min(_WORK // scan, 200 * n))

    def advance(self, share: float) -> np.ndarray:
        """Run one round, and return the best labelling."""
        costs = self.run.costs
        donors = [member.labels for member in self.members if member.labels is not None]
        self.run.map(lambda member: self._breed(member, donors), self.members)
        self.members.sort(key=lambda member: member.energy)
        best, *others = (member for member in self.members if member.labels is not None)
        for member in others:
            if not self.run.expired:
                self._keep(best, fuse(costs, best.labels, member.labels))
        energies = [best.energy]
        for member in others:
            if member.idle > _PATIENCE or np.isclose(member.energy, energies, 0, 1e-9).any():
                member.labels, member.energy, member.idle = None, np.inf, 0
            energies.append(member.energy)
        return best.labels

    def _breed(self, member: _Member, donors: list[np.ndarray]) -> None:
        run, costs, rng = self.run, self.run.costs, member.rng
        if run.expired and member is not self.members[0]:
            return
        temperature = 1.0
        if member.labels is None:
            labels = random_labels(costs.n_sites, costs.n_labels, costs.capacity, rng)
        else:
            order = rng.permutation(costs.n_sites)
            taken = order[: int(costs.n_sites * rng.random() / 2)]
            labels = member.labels.copy()
            labels[taken] = donors[rng.integers(len(donors))][taken]
            labels = repair(labels, costs.capacity, order, rng)
            # No one temperature suits every problem, so each child draws its own.
            temperature = 0.02 ** rng.random()
        state, memory = new_state(run.graph, draw_seed(rng), labels), scan_memory(run)
        cool(run, state, np.geomspace(temperature, temperature / 10, self.sweeps))
        if memory is not None and not run.expired:
            tenure = int(2 + costs.n_sites ** rng.uniform(0.4, 1.0))
            climb(run.graph, state, memory, self.steps, tenure)
            set_labels(run.graph, state, memory.best)
        settle(run, state)
        child = state.labels.astype(np.int64)
        member.idle += 1
        self._keep(member, child if member.labels is None else fuse(costs, member.labels, child))

    def _keep(self, member: _Member, labels: np.ndarray) -> None:
        energy = self.run.costs.energy(labels)
        if energy < member.energy:
            member.labels, member.energy, member.idle = labels, energy, 0
