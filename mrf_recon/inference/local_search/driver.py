"""Drive the local-search kernels in short calls, so that time limits and Ctrl-C hold."""

import numpy as np

from mrf_recon.inference.kernels.field import State, new_state
from mrf_recon.inference.kernels.sweeps import heat_bath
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


def cool(run: Run, state: State, temperatures: np.ndarray) -> None:
    """One heat-bath sweep at each temperature, given in units of the costs' scale."""
    sweeps = max(1, _WORK_A_CALL // (scan_size(run.graph) + len(run.graph.arcs) + 1) // 4)
    for start in range(0, len(temperatures), sweeps):
        if not run.expired:
            heat_bath(run.graph, state, temperatures[start : start + sweeps] / run.graph.unit)


def settle(run: Run, state: State) -> None:
    """Sweep downhill until no site can improve; once at least."""
    # The cap guards against cycles of rounding noise beside very large costs.
    for _ in range(1000):
        if not heat_bath(run.graph, state, np.zeros(1)) or run.expired:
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
