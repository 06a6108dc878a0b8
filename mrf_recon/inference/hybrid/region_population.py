"""The hybrid's search on a grid: a shrinking population whose members exchange regions.

In a round each member breeds on its own, taking donors from a snapshot of the population, so the
members can run on any number of threads with the same result.
"""

import itertools

import numpy as np

from mrf_recon.inference.hybrid.breeding import anneal_marked, breed
from mrf_recon.inference.hybrid.scratch import new_scratch
from mrf_recon.inference.kernels.field import Graph, new_state, set_labels, total
from mrf_recon.inference.local_search.driver import draw_seed
from mrf_recon.inference.rounding import random_labels
from mrf_recon.inference.run import Run

_CHILDREN = 6  # a round, for each member of the first population
_SURVIVORS = 8
_RENEWED = 0.35  # the share of members that a round replaces
_ALIKE = 0.5  # members that agree on more sites than this are one family


class _Member:
    def __init__(
        self, run: Run, graph: Graph, shape: tuple[int, int], labels: np.ndarray | None
    ) -> None:
        costs = run.costs
        self.heat = 3.0 if labels is None else 1.5
        if labels is None:
            labels = random_labels(costs.n_sites, costs.n_labels, costs.capacity, run.rng)
        self.start = labels.astype(np.uint32)
        self.state, self.child = (new_state(graph, draw_seed(run.rng)) for _ in range(2))
        self.work = new_scratch(graph, shape)
        self.energy, self.shift = np.inf, False


class RegionPopulation:
    """Needs exact counts. Each start is first annealed for `sweeps`."""

    population = 32
    rounds = 230

    def __init__(
        self, run: Run, shape: tuple[int, int], starts: list[np.ndarray | None], sweeps: int
    ) -> None:
        self.run, self.size, self.sweeps = run, len(starts), sweeps
        self.graph = run.coarse_graph
        self.members = [_Member(run, self.graph, shape, labels) for labels in starts]
        run.map(self._anneal, self.members)

    def advance(self, share: float) -> np.ndarray:
        """Run one round, `share` of the way through the search, and return the best labelling."""
        if not self.run.expired:
            donors = self._select(round(self.size * min(_SURVIVORS / self.size, 1) ** share))
            children = _CHILDREN * self.size // len(self.members)

            def step(member: _Member) -> None:
                if member.shift or not self.run.expired:
                    member.energy = breed(
                        self.graph, member.state, member.child, member.work, donors, children,
                        member.shift, 1.0 - share,
                    )  # fmt: skip
                    member.shift = False

            self.run.map(step, self.members)
        return min(self.members, key=lambda member: member.energy).state.labels

    def _anneal(self, member: _Member) -> None:
        if self.run.expired and member is not self.members[0]:
            return
        set_labels(self.graph, member.state, member.start)
        stages = np.geomspace(member.heat, 1.0, 5)
        for hot, cold in itertools.pairwise(stages):
            if not self.run.expired:
                member.work.marked[:] = True
                anneal_marked(self.graph, member.state, member.work, hot, cold, self.sweeps // 4)
        member.energy = total(self.graph, member.state)

    def _select(self, size: int) -> np.ndarray:
        """Keep `size` members, restart the weakest from shifted good ones, and return the donors.

        A shifted picture needs a round of repairs before it can compete, which is why it gets a
        member of its own. Each family's best comes before any second member of a family.
        """
        rng = self.run.rng
        self.members.sort(key=lambda member: member.energy)
        labels = np.stack([member.state.labels for member in self.members])
        relative = [
            k > 0 and (labels[:k] == labels[k]).mean(axis=1).max() > _ALIKE
            for k in range(len(labels))
        ]
        kept = np.argsort(relative, kind="stable")[:size]
        donors, self.members = labels[np.sort(kept)], [self.members[k] for k in kept]
        for member in self.members[:0:-1][: int(_RENEWED * size + rng.random())]:
            set_labels(self.graph, member.state, donors[int(rng.random() ** 1.5 * size)])
            member.shift = True
        return donors
