"""Recognise a problem in which a block of labels costs the same wherever it is put."""

import numpy as np

from mrf_recon.inference.costs import Costs


def detect_grid(costs: Costs) -> tuple[int, int] | None:
    """Rows and columns, if sites form a grid numbered row by row with one offset to each table.

    Each offset must have all its edges, and the right and lower neighbours must be among them.
    """
    n = costs.n_sites
    _, first, arcs = np.unique(costs.table, return_index=True, return_counts=True)
    gap = costs.target - costs.source
    if (gap != np.repeat(gap[first], arcs)).any() or (costs.weight != 1).any():
        return None
    for cols in np.unique(gap[first]):
        if not 2 <= cols <= n // 2 or n % cols:
            continue
        across = costs.target % cols - costs.source % cols
        right, down = across[first], (gap[first] - across[first]) // cols
        if (
            (across == np.repeat(right, arcs)).all()
            and (arcs == (n // cols - np.abs(down)) * (cols - np.abs(right))).all()
            and {(0, 1), (1, 0)} <= set(zip(down, right, strict=True))
        ):
            return n // int(cols), int(cols)
    return None
