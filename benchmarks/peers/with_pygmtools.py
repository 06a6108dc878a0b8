"""pygmtools on its NumPy backend: RRWM then IPFP, followed by restarts of IPFP and of both."""

from timeit import timeit

import numpy as np
import pygmtools
from job import Job

job = Job()
n, m = job.n_sites, len(job.tokens)
# It maximises, RRWM needs affinities of at least 0, and matches are numbered token by token.
blocks = np.zeros((m, n, m, n), np.float32)
for i, j, table in job.edge_tables():
    half = ((table.max() - table) / (2 * job.scale))[np.ix_(job.tokens, job.tokens)]
    blocks[:, i, :, j] += half
    blocks[:, j, :, i] += half.T
affinity = blocks.reshape(m * n, m * n)
np.fill_diagonal(affinity, ((job.unary.max() - job.unary) / job.scale)[:, job.tokens].T.ravel())
# IPFP stops on a relative change, which a large constant in the objective would hide.
constant = 0.99 * affinity.mean()
product = timeit(lambda: affinity @ affinity[0], number=1)

job.start()
for k in job.rounds():
    x = job.rng.dirichlet(np.full(m, job.rng.choice([0.1, 1, 10])), n).astype(np.float32)
    if k % 4 == 0:
        steps = int(np.clip(job.seconds / 3 / product, 1, 50))
        beta = float(job.rng.choice([30, 100, 300, 1000])) if k else 30.0
        x = pygmtools.rrwm(affinity, n, m, x0=x[None] if k else None, max_iter=steps, beta=beta)
        x /= x.sum(axis=1, keepdims=True)
        job.offer(job.tokens[pygmtools.hungarian(x).argmax(axis=1)])
    steps = int(np.clip((job.seconds - job.elapsed) / (5 * product), 1, 50))  # 5 products a step
    affinity -= constant
    x = pygmtools.ipfp(affinity, n, m, x0=x[None], max_iter=steps)
    affinity += constant
    job.offer(job.tokens[pygmtools.hungarian(x).argmax(axis=1)])  # IPFP may return its start
job.finish(f"{k + 1} starts")
