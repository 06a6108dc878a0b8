"""AD3's logical constraints, as pystruct passes them, turned into factors."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mrf_recon._utils.settings import unknown
from mrf_recon.inference.tables import Factor

# Each operator depends on its last literal, and on a tally of the true ones before it: 0, 1 or
# more. Those in `_TALLY_FALSE` ask whether all are true, so they tally the false ones.
_OPERATORS: dict[str, Callable[[int, bool], bool]] = {
    "XOR": lambda tally, last: tally + last == 1,
    "XOROUT": lambda tally, last: tally == last,
    "ATMOSTONE": lambda tally, last: tally + last <= 1,
    "OR": lambda tally, last: tally + last >= 1,
    "OROUT": lambda tally, last: (tally > 0) == last,
    "ANDOUT": lambda tally, last: (tally == 0) == last,
    "IMPLY": lambda tally, last: tally > 0 or last,
}
_TALLY_FALSE = ("ANDOUT", "IMPLY")
_TALLIES = 3


class Literal(NamedTuple):
    """That a site has a label; or if `negated`, that it has another."""

    site: int
    label: int
    negated: bool


def constraint_factors(
    operator: str, literals: Sequence[Literal], sizes: list[int]
) -> list[Factor]:
    """Factors that forbid what breaks the constraint.

    One table over all of its sites could be huge. So a chain of new sites carries the tally from
    each literal to the next, and their numbers of labels are appended to `sizes`.
    """
    if operator not in _OPERATORS:
        raise unknown("logical operator", operator, _OPERATORS)
    factors: list[Factor] = []
    sizes.append(1)  # the tally starts at 0
    for k, (site, label, negated) in enumerate(literals):
        before = len(sizes) - 1
        is_true = (np.arange(sizes[site]) == label) != negated
        tallies = np.arange(sizes[before])
        if k < len(literals) - 1:
            counted = ~is_true if operator in _TALLY_FALSE else is_true
            after = np.minimum(tallies[:, None] + counted, _TALLIES - 1)
            allowed = after[:, :, None] == np.arange(_TALLIES)
            sizes.append(_TALLIES)
            factors.append(((before, site, before + 1), np.where(allowed, 0, np.inf)))
        else:
            holds = _OPERATORS[operator]
            allowed = np.array(
                [[holds(tally, last) for last in is_true] for tally in tallies.tolist()]
            )
            factors.append(((before, site), np.where(allowed, 0, np.inf)))
    return factors
