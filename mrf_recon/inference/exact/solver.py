"""A proved optimum by whichever way is affordable."""

import logging
import math
from collections.abc import Generator

from mrf_recon._utils import limits
from mrf_recon.errors import InputError
from mrf_recon.inference.cuts.moves import Cuts
from mrf_recon.inference.exact.counters import affordable
from mrf_recon.inference.exact.integer_program import highs_steps, program_bytes, search_with_highs
from mrf_recon.inference.hybrid.solver import HybridOptions, hybrid
from mrf_recon.inference.run import Options, Run

_ELIMINATION_SECONDS = 60.0  # past which a search is the better bet
# The share of a time limit that may be staked on a step that gives nothing unless it finishes.
_STAKE = 0.1
_HEAD_START_SECONDS = 1.0  # for `hybrid`, which often needs no help
_SET_UP_SECONDS = 2e-7  # of the integer program, for each table entry


def exact(run: Run, options: Options) -> None:
    """A cut if that is exact, or else elimination if it fits, or else `hybrid` and HiGHS.

    Under a time limit `hybrid` keeps all of the time, while HiGHS works in another process.
    """
    if options.max_iter is not None:
        raise InputError("the exact solver has no iterations; give it a time_limit")
    costs = run.costs
    if costs.n_labels == 2 and not costs.larger and costs.capacity is None:
        Cuts(run).solve_binary()
    if run.proven:
        return
    stake = _STAKE * (options.time_limit or math.inf)
    seconds = min(_ELIMINATION_SECONDS, stake)
    if found := affordable(run.mrf, costs, seconds, limits.PROBLEM_BYTES / 2):
        found.minimise(run)
    if run.proven:
        return
    fits = program_bytes(costs) <= limits.PROBLEM_BYTES
    if options.time_limit and fits and _SET_UP_SECONDS * costs.entries < stake:
        with run.between_iterations(_highs_after_a_head_start(run, stake)) as steps:
            hybrid(run, HybridOptions())
            next(steps, None)  # an answer may have come during the last round
        return
    hybrid(run, HybridOptions())
    if run.proven or run.expired:
        return
    if fits:
        search_with_highs(run, run.seconds_left)
    else:
        logging.getLogger("mrf_recon").warning("this problem is too large for an exact answer")


def _highs_after_a_head_start(run: Run, stake: float) -> Generator[None, None, None]:
    head_start = min(stake, _HEAD_START_SECONDS)
    while run.seconds < head_start:
        yield
    if not (run.expired or run.proven):
        yield from highs_steps(run, run.seconds_left, patience=head_start)
