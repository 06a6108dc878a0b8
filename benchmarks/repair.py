"""Three ways to fill a child's holes, on the same children: greedy, assignment and BP."""

import argparse
import time
from collections import defaultdict

import numpy as np

import mrf_recon
from mrf_recon.evaluation.samples import named_images
from mrf_recon.evaluation.scoring import format_table, load_cases, mean_scores
from mrf_recon.inference.costs import Costs
from mrf_recon.inference.hybrid.breeding import anneal_marked
from mrf_recon.inference.hybrid.proposals import propose
from mrf_recon.inference.hybrid.refill import refill
from mrf_recon.inference.hybrid.scratch import new_scratch
from mrf_recon.inference.kernels.field import build_graph, new_state, total
from mrf_recon.inference.rounding import assign


def assignment(run, options):
    """With the polish, this is the Hungarian method iterated from an assignment to the unaries."""
    run.offer(assign(run.mrf.unary, run.mrf.counts))


def hole_problem(problem, labels):
    """The MRF over the holes and the spare labels, given every other site."""
    hole = labels == problem.n_labels
    spare = problem.counts - np.bincount(labels[~hole], minlength=problem.n_labels)
    free, unary, (i, j) = np.flatnonzero(spare), problem.unary.copy(), problem.edges.T
    for ends, others, tables in ((i, j, problem.pairwise.mT), (j, i, problem.pairwise)):
        rim = hole[ends] & ~hole[others]
        np.add.at(unary, ends[rim], tables[problem.table_index[rim], labels[others[rim]]])
    inside = hole[i] & hole[j]
    edges, tables = (
        (hole.cumsum() - 1)[problem.edges[inside]],
        problem.pairwise[:, free][:, :, free],
    )
    return (
        mrf_recon.MRF(
            unary[hole][:, free], edges, tables, problem.table_index[inside], spare[free]
        ),
        hole,
        free,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="images (default: the sample photos)")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--children", type=int, default=60)
    options = parser.parse_args()
    mrf_recon.register_solver("assignment", assignment)
    model, results = mrf_recon.load_model(), defaultdict(list)
    solvers = {
        "assignment": "assignment",
        "BP": {"solver": "lbp", "max_iter": 12, "marginals": False},
    }
    for case in load_cases(model, named_images(options.folder, options.limit)):
        problem = model.problem(case.vector)
        graph = build_graph(Costs(problem), coarse=True)
        mother, father = (
            mrf_recon.solve(problem, {"max_iter": 2, "population": 2}, seed=k).labels
            for k in (0, 1)
        )
        parent, work, father = (
            new_state(graph, 0, mother),
            new_scratch(graph, case.words.shape),
            father.astype(np.uint32),
        )
        for k in range(options.children):
            propose(graph, parent, work, father, False)
            target = work.target.astype(np.int64)
            if target.max() < problem.n_labels:
                continue
            holes, hole, free = hole_problem(problem, target)
            for name in ("greedy", *solvers):
                child, started = new_state(graph, k, target), time.perf_counter()
                if name == "greedy":
                    refill(graph, child, work, parent.labels, father)
                    seconds = time.perf_counter() - started
                else:
                    labels, found = target.copy(), mrf_recon.solve(holes, solvers[name], threads=1)
                    labels[hole], seconds = free[found.labels], found.seconds
                    child = new_state(graph, k, labels)
                work.marked[:] = child.labels != parent.labels
                anneal_marked(graph, child, work, 1.1, 0.0, 8)
                results[name].append(
                    {
                        "energy above the parent": problem.energy(child.labels)
                        - problem.energy(mother),
                        "beats the parent": total(graph, child) < total(graph, parent),
                        "ms": 1e3 * seconds,
                    }
                )
    print(format_table({name: mean_scores(rows[1:]) for name, rows in results.items()}, "repair"))


if __name__ == "__main__":
    main()
