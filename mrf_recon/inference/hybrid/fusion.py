"""Combine two labellings, taking the better one on each part where they differ independently."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from mrf_recon.inference.costs import Costs


def fuse(costs: Costs, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A labelling no worse than either, within the counts if both are.

    Sites that differ belong to one part if an edge joins them or they compete for a label.
    """
    n, differ = costs.n_sites, first != second
    sites, arcs = np.flatnonzero(differ), np.flatnonzero(costs.table % 2 == 0)
    arcs = arcs[differ[costs.source[arcs]] | differ[costs.target[arcs]]]
    i, j = costs.source[arcs], costs.target[arcs]
    links = [np.stack([i, j])[:, differ[i] & differ[j]]]
    if costs.capacity is not None:
        for labels in (first[sites], second[sites]):
            links.append(np.stack([sites, n + labels])[:, costs.capacity[labels] < n])
    ends, nodes = np.concatenate(links, axis=1), n + costs.n_labels
    graph = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), (nodes, nodes))
    parts, part = csgraph.connected_components(graph, directed=False)

    table = costs.table[arcs] // 2
    pairs = costs.tables[table, second[i], second[j]] - costs.tables[table, first[i], first[j]]
    singles = costs.unary[sites, second[sites]] - costs.unary[sites, first[sites]]
    change = np.bincount(part[sites], singles, parts) + np.bincount(
        part[np.where(differ[i], i, j)], costs.weight[arcs] * pairs, parts
    )
    return np.where(change[part[:n]] < 0, second, first)
