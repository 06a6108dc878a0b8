"""Hill climbing by the best swap, the first of Kato and Harada's optimisers."""

from mrf_recon.inference.local_search.driver import descend, first_state, random_state, scan_memory
from mrf_recon.inference.run import Options, Run


def hill_climb(run: Run, options: Options) -> None:
    """Climb from a random labelling; `max_iter` times, keeping the best."""
    memory = scan_memory(run)
    for count, _ in enumerate(run.iterations(1)):
        state = random_state(run, run.rng) if count else first_state(run)
        descend(run, state, memory)
        run.offer(state.labels)
    if not options.max_iter:
        run.status = "time_limit" if run.expired else "converged"
