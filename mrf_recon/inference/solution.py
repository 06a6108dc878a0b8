"""What a solver returns."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

Status = Literal["optimal", "converged", "max_iter", "time_limit", "interrupted"]


class TracePoint(NamedTuple):
    """The best energy and bound known after `seconds`, not counting compilation."""

    seconds: float
    energy: float
    lower_bound: float


@dataclass(frozen=True, eq=False)
class Solution:
    """A labelling that meets every constraint.

    Attributes
    ----------
    labels : (n,) the label of each site.
    energy : `mrf.energy(labels)`.
    lower_bound : no feasible labelling has less energy; −inf if the solver gives no bound.
    status : "optimal" if the bound proves it, otherwise why the solver stopped.
    trace : a point for each improvement, and one at the end.
    marginals : from `lbp`, (n, L) approximate marginals of p(x) ∝ exp(−E(x)), if its messages
        settle; otherwise None.
    alternatives : from `hybrid` on a grid with exact counts, what its separate searches found
        before they were merged. Where they differ from `labels`, the problem leaves room for doubt.
    """

    labels: np.ndarray = field(repr=False)
    energy: float
    lower_bound: float
    status: Status
    trace: list[TracePoint] = field(repr=False)
    marginals: np.ndarray | None = field(default=None, repr=False)
    alternatives: list[np.ndarray] = field(default_factory=list, repr=False)

    @property
    def gap(self) -> float:
        """How far the energy can be above the optimum."""
        return self.energy - self.lower_bound

    @property
    def seconds(self) -> float:
        """The solver's running time."""
        return self.trace[-1].seconds


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a search. `result` is the best so far, in the form the call would return."""

    def __init__(self, result: Any) -> None:
        super().__init__()
        self.result = result

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return type(self), (self.result,)
