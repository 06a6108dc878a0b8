"""Improve a solver's labelling by iterated assignment, then by single moves."""

import numpy as np

from mrf_recon.inference.kernels.field import new_state, set_labels, total
from mrf_recon.inference.local_search.driver import cool, draw_seed, settle
from mrf_recon.inference.run import Run

_ROUNDS = 30


def polish(run: Run) -> None:
    """Offer the run a local minimum at or below its best labelling."""
    if run.labels is None or run.proven or (run.expired and run.energy < np.inf):
        return
    graph, costs = run.graph, run.costs
    state = new_state(graph, draw_seed(run.rng), run.labels)
    best, least = state.labels.copy(), total(graph, state)
    average = state.field[:, : costs.n_labels].astype(np.float64)
    for _ in range(_ROUNDS):
        if run.expired:
            break
        # Every site moves at once, so costs given the last labelling alone would oscillate.
        labels = costs.assign(average).astype(np.uint32)
        if np.array_equal(labels, state.labels):
            break
        set_labels(graph, state, labels)
        average += 0.3 * (state.field[:, : costs.n_labels] - average)
        if total(graph, state) < least:
            best, least = labels, total(graph, state)
    set_labels(graph, state, best)
    settle(run, state)
    run.offer(state.labels)
    if run.energy == np.inf:  # leaving forbidden entries can take steps through other ones
        cool(run, state, np.geomspace(costs.penalty, costs.penalty / 20, 300))
        settle(run, state)
        run.offer(state.labels)
