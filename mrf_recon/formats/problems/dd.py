"""The .dd graph-matching format of Torresani, Kolmogorov and Rother."""

import re

import numpy as np

from mrf_recon._utils import limits
from mrf_recon._utils.validation import first
from mrf_recon.errors import InputError
from mrf_recon.formats.problems.tokens import Numbers
from mrf_recon.inference.mrf import MRF

_FIELDS = {"p": 4, "a": 4, "e": 3}
_NO_COST = ("c", "i0", "i1", "n0", "n1")


def parse_dd(text: str) -> MRF:
    """Sites are left points. Label k matches right point k, and the last label is no match."""
    if (problems := len(re.findall(r"(?im)^[ \t]*p[ \t]+\d", text))) > 1:
        raise InputError(
            f"it holds several problems ({problems}), as for multi-graph matching; save each in "
            "its own file"
        )
    header, assignments, pairs = _records(text)
    if not len(header):
        raise InputError("a .dd file needs a 'p' line, which gives its sizes")
    n, unmatched, *declared = _indices(header[0], 2**53, "a size in the 'p' line").tolist()
    if declared != [len(assignments), len(pairs)]:
        raise InputError(
            f"it declares {declared[0]:,} assignments and {declared[1]:,} edges but holds "
            f"{len(assignments):,} and {len(pairs):,}; is it truncated?"
        )
    if not n:
        raise InputError("it declares no left points")
    limits.check_memory("the unary costs", 32.0 * n * (unmatched + 1))
    ids = _indices(assignments[:, 0], len(assignments), "assignment id")
    if len(np.unique(ids)) < len(ids):
        raise InputError("two assignments have the same id")
    assignments = assignments[np.argsort(ids)]
    left = _indices(assignments[:, 1], n, "left point")
    right = _indices(assignments[:, 2], unmatched, "right point")
    if len(np.unique(left * unmatched + right)) < len(left):
        raise InputError("two assignments match the same pair of points")
    unary = np.full((n, unmatched + 1), np.inf)
    unary[:, unmatched], unary[left, right] = 0, assignments[:, 3]

    ends, costs = _indices(pairs[:, :2], len(assignments), "assignment id"), pairs[:, 2]
    alone = ends[:, 0] == ends[:, 1]
    np.add.at(unary, (left[ends[alone, 0]], right[ends[alone, 0]]), costs[alone])
    # Two assignments of one left point exclude each other, so their edge never counts.
    apart = left[ends[:, 0]] != left[ends[:, 1]]
    ends, costs = np.take_along_axis(ends, left[ends].argsort(axis=1), axis=1)[apart], costs[apart]
    edges, edge_of = np.unique(left[ends], axis=0, return_inverse=True)
    limits.check_memory("the pairwise tables", 16.0 * len(edges) * (unmatched + 1) ** 2)
    tables = np.zeros((len(edges), unmatched + 1, unmatched + 1))
    np.add.at(tables, (edge_of.ravel(), *right[ends].T), costs)
    return MRF(unary, edges, tables, np.arange(len(edges)), [1] * unmatched + [n], at_most=True)


def _records(text: str) -> list[np.ndarray]:
    """The numbers of the p, a and e lines, as three tables."""
    found: dict[str, list[str]] = {kind: [] for kind in _FIELDS}
    for number, line in enumerate(text.splitlines(), start=1):
        kind, *fields = line.partition("#")[0].lower().split() or ["c"]
        if len(fields) == _FIELDS.get(kind):
            found[kind].append(" ".join(fields))
        elif kind in _FIELDS and (found["p"] or kind == "p"):
            raise InputError(
                f"line {number}: '{kind}' takes {_FIELDS[kind]} numbers, not {len(fields)}"
            )
        elif kind not in _NO_COST and found["p"]:  # anything may stand above the 'p' line
            raise InputError(f"line {number} starts with {kind[:20]!r}, which .dd does not define")
    return [
        Numbers(" ".join(lines))
        .take(len(lines) * _FIELDS[kind], "a line")
        .reshape(-1, _FIELDS[kind])
        for kind, lines in found.items()
    ]


def _indices(values: np.ndarray, limit: int, what: str) -> np.ndarray:
    if (k := first((values < 0) | (values >= limit) | (values != np.rint(values)))) is not None:
        raise InputError(f"{what} {values.flat[k]:g} is not a whole number in 0..{limit - 1}")
    return values.astype(np.int64)
