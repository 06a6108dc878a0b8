"""Drive the local-search kernels in short calls, so that time limits and Ctrl-C hold."""

import itertools

import numpy as np

from mrf_recon.inference.kernels.field import State, new_state
from mrf_recon.inference.kernels.sweeps import PARTNERS, heat_bath
from mrf_recon.inference.kernels.tabu import Memory, climb, new_memory, scan_size
from mrf_recon.inference.rounding import random_labels
from mrf_recon.inference.run import Run

_WORK_A_CALL = 5_000_000  # moves scored; some milliseconds
_LARGEST_SCAN = 2_000_000


def draw_seed(rng: np.random.Generator) -> int:
    """A seed for a state's own generator."""
    return int(rng.integers(2**63))


def random_state(run: Run, rng: np.random.Generator) -> State:
    """A state with a random labelling."""
    costs = run.costs
    labels = random_labels(costs.n_sites, costs.n_labels, costs.capacity, rng)
    return new_state(run.graph, draw_seed(rng), labels)


def first_state(run: Run) -> State:
    """A state with the caller's labelling, or else a random one."""
    if run.initial is None:
        return random_state(run, run.rng)
    return new_state(run.graph, draw_seed(run.rng), run.initial)


def cool(run: Run, state: State, temperatures: np.ndarray, insist: bool = False) -> int:
    """One heat-bath sweep at each temperature, in units of the costs' scale. Counts the moves."""
    graph, n, moves = run.graph, len(state.labels), 0
    visit = graph.swaps * min(n, PARTNERS) + (1 + len(graph.arcs) // n) * len(graph.capacity)
    sites = max(1, _WORK_A_CALL // visit)
    sweeps = max(1, sites // n)
    for start, first in itertools.product(range(0, len(temperatures), sweeps), range(0, n, sites)):
        if run.expired and not insist:
            break
        own = temperatures[start : start + sweeps] / graph.unit
        moves += heat_bath(graph, state, own, first, min(first + sites, n))
    return moves


def settle(run: Run, state: State) -> None:
    """Sweep downhill until no site can improve or time is up; once if nothing is feasible."""
    # The cap guards against cycles of rounding noise beside very large costs.
    for count in range(1000):
        if not cool(
            run,
            state,
            np.zeros(1),
            insist=not count and run.labels is not None and run.energy == np.inf,
        ):
            return


def scan_memory(run: Run) -> Memory | None:
    """Memory for scans of all moves, or None if the problem is too large for them."""
    return new_memory(run.graph) if scan_size(run.graph) <= _LARGEST_SCAN else None


def descend(run: Run, state: State, memory: Memory | None) -> None:
    """Take the best of all moves until none improves; site by site if there is no `memory`."""
    if memory is None:
        return settle(run, state)
    steps = max(8, _WORK_A_CALL // scan_size(run.graph))
    for _ in range(1 + 100 * len(state.labels) // steps):
        if climb(run.graph, state, memory, steps, 0) < steps or run.expired:
            break
