"""A proved optimum, from HiGHS through SciPy. The time can be exponential."""

import numpy as np
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from mrf_recon._utils import limits
from mrf_recon.errors import InputError
from mrf_recon.inference.costs import weighted_tables
from mrf_recon.inference.run import Options, Run


def integer_program(run: Run, options: Options) -> None:
    """A binary variable for each site and label, and each edge's joint ones that sum to them."""
    if options.max_iter is not None:
        raise InputError("the highs solver has no iterations; give it a time_limit")
    mrf, scale = run.mrf, run.costs.scale
    (n, size), (edges, tables, index, weights) = mrf.unary.shape, weighted_tables(mrf)
    limits.check_memory("the integer program", 2000.0 * len(edges) * size**2)
    costs = np.r_[mrf.unary.ravel(), (weights[:, None, None] * tables[index]).ravel()] / scale
    one, eye, each_edge = np.ones((1, size)), sparse.eye_array(size), sparse.eye_array(len(edges))
    rows = [[sparse.kron(sparse.eye_array(n), one), sparse.csr_array((n, len(edges) * size**2))]]
    for ends, sums in zip(edges.T, (sparse.kron(eye, one), sparse.kron(one, eye)), strict=True):
        site = sparse.eye_array(n, format="csr")[ends]
        rows.append([-sparse.kron(site, eye), sparse.kron(each_edge, sums)])
    totals = np.r_[np.ones(n), np.zeros(2 * len(edges) * size)]
    constraints = [LinearConstraint(sparse.block_array(rows), totals, totals)]
    if mrf.counts is not None:
        uses = [sparse.kron(np.ones((1, n)), eye), sparse.csr_array((size, len(edges) * size**2))]
        constraints.append(LinearConstraint(sparse.hstack(uses), ub=mrf.counts))
    left = (options.time_limit or np.inf) - run.seconds
    found = milp(
        np.where(np.isinf(costs), 0, costs), constraints=constraints,
        integrality=np.arange(len(costs)) < n * size, bounds=(0, np.isfinite(costs)),
        options={"mip_rel_gap": 0, "time_limit": max(left, 1e-3)},
    )  # fmt: skip
    if found.status == 1:
        run.status = "time_limit"
    if found.x is not None:
        run.offer(found.x[: n * size].reshape(n, size).argmax(axis=1))
        run.raise_bound(scale * (found.mip_dual_bound - 1e-7))
