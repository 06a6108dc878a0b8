"""Steps that loopy BP and TRW-S share. A message is a row of costs over its target's labels."""

import numpy as np

from mrf_recon.inference.costs import Arcs, Costs
from mrf_recon.inference.kernels import simd
from mrf_recon.inference.kernels.jit import helper, kernel
from mrf_recon.inference.kernels.simd import LANES


@helper
def add_incoming(belief: np.ndarray, messages: np.ndarray, arcs: np.ndarray) -> None:
    """Add the messages on `arcs` to one site's belief."""
    for h in arcs:
        message = messages[h]
        for b in range(len(belief)):
            belief[b] += message[b]


@kernel
def sum_incoming(
    beliefs: np.ndarray, messages: np.ndarray, start: np.ndarray, arcs: np.ndarray
) -> None:
    """Add every message to its target's belief."""
    for i in range(len(beliefs)):
        add_incoming(beliefs[i], messages, arcs[start[i] : start[i + 1]])


def beliefs_of(costs: Costs, unary: np.ndarray, messages: np.ndarray) -> np.ndarray:
    """(n, width) costs of each label: the unary plus every incoming message."""
    beliefs = costs.padded(unary)
    sum_incoming(beliefs, messages, costs.arcs.start, costs.arcs.into)
    return beliefs


def decode(
    costs: Costs, unary: np.ndarray, messages: np.ndarray, order: np.ndarray, rounded: bool = True
) -> list[np.ndarray]:
    """Label sites in `order`, each given the earlier ones, the messages and the counts left.

    With counts and `rounded`, a second labelling is the Hungarian rounding of those costs.
    """
    labels, conditional = np.full(costs.n_sites, -1), costs.padded(unary)
    spare = np.full(costs.n_labels, costs.n_sites) if costs.capacity is None else costs.capacity
    _decode(
        conditional,
        labels,
        spare.copy(),
        order,
        messages,
        costs.arcs,
        costs.panels,
        np.empty(1, np.float32),
    )
    if costs.capacity is None or not rounded:
        return [labels]
    return [labels, costs.assign(conditional[:, : costs.n_labels])]


@kernel
def _decode(
    conditional: np.ndarray,
    labels: np.ndarray,
    spare: np.ndarray,
    order: np.ndarray,
    messages: np.ndarray,
    links: Arcs,
    panels: np.ndarray,
    factor: np.ndarray,
) -> None:
    start, arcs, source, _, table, weight = links
    for i in order:
        row = conditional[i]
        for k in range(start[i], start[i + 1]):
            h = arcs[k]
            a = labels[source[h]]
            if a < 0:
                for at in range(0, len(row), LANES):
                    simd.store(row, at, simd.add(simd.load(row, at), simd.load(messages[h], at)))
                continue
            factor[0], panel = weight[h], panels[table[h]]
            for p in range(len(panel)):
                costs = simd.load(panel, (p * panel.shape[1] + a) * LANES)
                costs = simd.multiply(costs, simd.spread(factor, 0))
                simd.store(row, p * LANES, simd.add(simd.load(row, p * LANES), costs))
        best = -1
        for b in range(len(spare)):
            if spare[b] > 0 and (best < 0 or row[b] < row[best]):
                best = b
        labels[i] = best
        spare[best] -= 1
