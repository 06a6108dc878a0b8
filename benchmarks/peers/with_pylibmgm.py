"""pylibmgm's fusion-moves solver. It is GPL, and this script is the only place that imports it."""

import numpy as np
import pylibmgm
from job import Job

PATIENCE = 20  # batches without improvement before a restart

job = Job()
# A .dd problem's last label means no match, which this solver allows by itself.
tokens = job.tokens[job.tokens < job.n_labels - 1] if job.at_most else job.tokens
n, m = job.n_sites, len(tokens)
unary = job.unary[:, tokens].astype(float)
if not job.at_most:
    # A reward above anything that one match can cost makes every matching complete.
    worst = unary.max(axis=1)
    for i, j, table in job.edge_tables():
        worst[[i, j]] += max(table.max(), 0)
    unary -= worst.max() + job.scale

size = (n * m, len(job.edges) * m * m)
model = pylibmgm.GmModel(pylibmgm.Graph(0, n), pylibmgm.Graph(1, m), *size)
for (i, a), cost in np.ndenumerate(unary):
    model.add_assignment(i, a, cost)
add_edge = model.add_edge
for i, j, table in job.edge_tables():
    costs = table[np.ix_(tokens, tokens)]
    np.fill_diagonal(costs, 0)  # no token is matched twice
    a, b = np.nonzero(costs)
    for entry in zip((i * m + a).tolist(), (j * m + b).tolist(), costs[a, b].tolist(), strict=True):
        add_edge(*entry)


def new_solver(seed):
    """It has no time limit, so each call of `run` does one batch and the next call carries on."""
    pylibmgm.QAPSolver.libmpopt_seed = seed
    solver = pylibmgm.QAPSolver(model)
    solver.stopping_criteria.max_batches = 1
    return solver


starts, best, stale = 1, np.inf, 0
solver = new_solver(starts)
job.start()
for _ in job.rounds():
    if stale == PATIENCE:
        starts, best, stale = starts + 1, np.inf, 0
        solver = new_solver(starts)
    solution = solver.run()
    matches, energy = np.array(solution.labeling()), solution.evaluate()
    best, stale = (energy, 0) if energy < best else (best, stale + 1)
    if job.at_most or matches.min() >= 0:
        job.offer(np.where(matches < 0, job.n_labels - 1, tokens[matches]))
job.finish(f"{starts} starts")
