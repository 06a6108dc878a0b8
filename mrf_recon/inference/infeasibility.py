"""The errors for a model without a known labelling, in terms of the constraints that it has."""

import numpy as np

from mrf_recon.errors import InfeasibleError, ProvedInfeasibleError
from mrf_recon.inference.mrf import MRF
from mrf_recon.inference.tables import RaggedTables


def proved_impossible(mrf: MRF, site: int | None = None) -> ProvedInfeasibleError:
    """There is no feasible labelling; perhaps because this `site` has no label left."""
    where = "" if site is None else f", since site {site} has no label left"
    return ProvedInfeasibleError(f"proved impossible: no labelling {_demands(mrf)}{where}")


def not_found(mrf: MRF) -> InfeasibleError:
    """A search ended without a feasible labelling, and without a proof that there is none."""
    if not (demands := _demands(mrf)):
        return InfeasibleError("the solver found no labelling; it offered none before it stopped")
    return InfeasibleError(
        f"found no labelling that {demands}, but there may be one; 'hybrid' with a longer "
        "time_limit searches further, and 'exact' without one settles it"
    )


def _demands(mrf: MRF) -> str:
    demands = []
    if mrf.evidence:
        demands.append("agrees with the evidence")
    if mrf.count_range is not None:
        demands.append("meets the counts")
    if _has_forbidden_entries(mrf):
        demands.append("avoids every forbidden entry")
    return " and ".join(demands)


def _has_forbidden_entries(mrf: MRF) -> bool:
    """Infinite costs, other than padding and the labels that evidence rules out."""
    own = np.arange(mrf.n_labels) < mrf.label_sizes[:, None]
    for site, label in mrf.evidence.items():
        own[site] = np.arange(mrf.n_labels) == label
    costs = [mrf.unary[own], mrf.factors.values]
    if isinstance(mrf.pairwise, RaggedTables):
        costs.append(mrf.pairwise.values)
    elif isinstance(mrf.pairwise, np.ndarray):  # `ScaledTables` are finite
        costs.append(mrf.pairwise)
    return any(np.isinf(part).any() for part in costs)
