"""pystruct's arguments to inference, as an MRF."""

import itertools
from typing import Any

import numpy as np

from mrf_recon.adapters.logic import Literal, constraint_factors
from mrf_recon.errors import InputError
from mrf_recon.inference.arrays import as_integers
from mrf_recon.inference.mrf import MRF
from mrf_recon.inference.tables import Factor


class CrfGraph:
    """Potentials to maximise, over nodes of one type or of several.

    With several, nodes are numbered within their type, and the edges and their tables come as one
    array for each ordered pair of types.
    """

    def __init__(self, unary: Any, pairwise: Any, edges: Any) -> None:
        self._typed = _is_typed(unary, edges)
        potentials = [np.asarray(part, np.float64) for part in (unary if self._typed else [unary])]
        self._shape = potentials[0].shape[:-1]
        self._unary = [-part.reshape(-1, part.shape[-1]) for part in potentials]
        self._first_node = np.cumsum([0, *map(len, self._unary)])
        self.n_nodes = int(self._first_node[-1])
        self._tables: Any
        if not self._typed:
            self._edges, self._tables = edges, -np.asarray(pairwise, np.float64)
            return
        type_pairs = list(itertools.product(self._first_node[:-1], repeat=2))
        if len(pairwise) != len(type_pairs):
            raise InputError(f"{len(unary)} types need {len(type_pairs)} arrays of pairwise tables")
        self._edges = np.vstack(
            [
                np.reshape(part, (-1, 2)) + first
                for part, first in zip(edges, type_pairs, strict=True)
            ]
        )
        self._tables = [-np.asarray(table, np.float64) for part in pairwise for table in part]

    def mrf(self, constraints: Any = None, with_edges: bool = True) -> MRF:
        """The costs. Any sites past the nodes serve the constraints."""
        unary: Any = self._unary[0]
        factors: list[Factor] = []
        if constraints is True:  # which only tells AD3 how to lay out its graph
            constraints = None
        if self._typed or constraints:
            unary = [row for part in self._unary for row in part]
            sizes = [len(row) for row in unary]
            for constraint in constraints or ():
                literals = self._literals(constraint)
                factors += constraint_factors(constraint[0], literals, sizes)
            unary += [np.zeros(size) for size in sizes[self.n_nodes :]]
        if not with_edges:
            return MRF(unary, factors=factors)
        tables = self._tables
        if factors and not self._typed and tables.size:  # a list may be narrower than the new sites
            tables = list(tables.reshape(-1, *tables.shape[-2:]))
        return MRF(unary, self._edges, tables, factors=factors)

    def as_pystruct_labels(self, labels: np.ndarray) -> np.ndarray:
        """In the shape of the nodes, or with each type's labels after those of the type before."""
        if not self._typed:
            return labels.reshape(self._shape)
        first_label = np.cumsum([0, *(part.shape[1] for part in self._unary[:-1])])
        return labels + np.repeat(first_label, np.diff(self._first_node))

    def _literals(self, constraint: Any) -> list[Literal]:
        """From `(operator, nodes, states, negated)`, where one value may stand for all nodes.

        With types, each of the last three has an entry for each type, and a fifth item,
        `(type, node, state, negated)`, may give the last literal.
        """
        if not isinstance(constraint, list | tuple) or len(constraint) not in (4, 4 + self._typed):
            raise InputError(f"a constraint is (operator, nodes, states, negated): {constraint!r}")
        columns = constraint[1:4] if self._typed else [[part] for part in constraint[1:]]
        groups = [(kind, *group) for kind, group in enumerate(zip(*columns, strict=False))]
        literals = []
        for kind, nodes, states, negated in [*groups, *constraint[4:]]:
            if nodes is None or not np.size(nodes):
                continue
            nodes, states, negated = (
                as_integers(part, "a constraint's nodes, states and negations").ravel()
                for part in (nodes, states, negated)
            )
            if {len(states), len(negated)} - {1, len(nodes)}:
                raise InputError("a constraint needs a state and a negation for each of its nodes")
            for node, state, is_negated in np.broadcast(nodes, states, negated):
                if not self._has(kind, node, state):
                    raise InputError(f"a constraint's node {node} or state {state} is out of range")
                literals.append(Literal(self._first_node[kind] + node, state, bool(is_negated)))
        if not literals:
            raise InputError("a constraint names no node")
        return literals

    def _has(self, kind: int, node: int, state: int) -> bool:
        if not 0 <= kind < len(self._unary):
            return False
        n_nodes, n_states = self._unary[kind].shape
        return bool(0 <= node < n_nodes and 0 <= state < n_states)


def _is_typed(unary: Any, edges: Any) -> bool:
    """Whether these are lists of arrays, and not one array written as nested lists."""
    if not (isinstance(unary, list) and isinstance(edges, list) and len(edges) == len(unary) ** 2):
        return False
    return all(np.ndim(part) == 2 or not np.size(part) for part in edges)
