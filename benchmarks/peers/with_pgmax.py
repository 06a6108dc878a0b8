"""PGMax: damped BP, annealed from sum-product to nearly max-product, restarted with noise.

With `--iteration`, the time of one sum-product iteration instead.
"""

import os
import sys

import jax
import numpy as np
from job import Job
from pgmax import fgraph, fgroup, infer, vgroup

FORBIDDEN = 1e3  # in units of job.scale

# Folding PGMax's index arrays doubles the set-up, adds half to the memory and speeds nothing up.
os.environ["XLA_FLAGS"] = "--xla_disable_hlo_passes=constant_folding"

job = Job()
sites = vgroup.NDVarArray(num_states=job.n_labels, shape=(job.n_sites,))
graph = fgraph.FactorGraph(variable_groups=sites)
graph.add_factors(
    fgroup.PairwiseFactorGroup(
        variables_for_factors=[[sites[i], sites[j]] for i, j in job.edges.tolist()],
        log_potential_matrix=np.array(
            [-np.minimum(table / job.scale, FORBIDDEN) for _, _, table in job.edge_tables()],
            np.float32,
        ),
    )
)
bp = infer.build_inferer(graph.bp_state, backend="bp")
fresh = bp.init(evidence_updates={sites: -np.minimum(job.unary / job.scale, FORBIDDEN)})


def iterate(potentials, messages, evidence, temperature):
    """The new messages and beliefs."""
    # PGMax compiles again for each temperature, so scale the potentials instead.
    arrays = infer.BPArrays(
        potentials / temperature, messages / temperature, evidence / temperature
    )
    arrays = bp.run(arrays, num_iters=1, damping=0.5, temperature=1.0)
    return arrays.ftov_msgs * temperature, bp.get_beliefs(arrays)[sites]


potentials, messages, evidence = jax.device_put(
    (fresh.log_potentials, fresh.ftov_msgs, fresh.evidence)
)
if "--iteration" in sys.argv:
    # With the temperature a constant 1, the rescaling is compiled away.
    run = jax.jit(lambda *arrays: iterate(*arrays, 1.0))
    run = run.lower(potentials, messages, evidence).compile()
    job.start()
    times = []
    for _ in range(4):
        began = job.elapsed
        messages, _ = jax.block_until_ready(run(potentials, messages, evidence))
        times.append(job.elapsed - began)
    job.report(iteration_seconds=np.median(times[1:]))
    job.finish()
else:
    step = jax.jit(iterate).lower(potentials, messages, evidence, 1.0).compile()
    job.start()
    length, done, restarts = 200, 0, 0
    for _ in job.rounds():
        # Cool over `length` iterations, or over the budget if that ends first.
        share = max(done / length, 0 if restarts else job.elapsed / job.seconds)
        messages, beliefs = step(potentials, messages, evidence, 1.5 * 0.02**share)
        job.offer_beliefs(np.asarray(beliefs))
        done += 1
        if done == length:
            messages = job.rng.gumbel(size=messages.shape).astype(np.float32)
            length, done, restarts = int(job.rng.choice([100, 200, 400, 800])), 0, restarts + 1
    job.finish(f"{restarts + 1} starts" if restarts else f"{done} iterations")
