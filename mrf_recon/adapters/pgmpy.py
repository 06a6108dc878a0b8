"""Convert to and from pgmpy's discrete networks, whose factors hold exp(−cost)."""

import itertools
from typing import Any

import numpy as np

from mrf_recon.errors import InputError, import_extra
from mrf_recon.inference.factors import merged_factors, mrf_of_factors, refuse_counts
from mrf_recon.inference.mrf import MRF
from mrf_recon.inference.tables import Factor

_LARGEST_COST = 700  # exp(±700) is still a normal float64


def to_pgmpy(mrf: MRF, *, drop_counts: bool = False) -> Any:
    """A network with the same energies, in which variable i is site i.

    A network can't hold label counts: an MRF with counts is refused unless `drop_counts` is true.
    """
    refuse_counts(mrf, drop_counts, "a pgmpy network")
    network = import_extra("pgmpy.models", "pgmpy").DiscreteMarkovNetwork()
    factor = import_extra("pgmpy.factors.discrete", "pgmpy").DiscreteFactor
    network.add_nodes_from(range(mrf.n_sites))
    for sites, costs in merged_factors(mrf).items():
        if (np.abs(costs[np.isfinite(costs)]) > _LARGEST_COST).any():
            raise InputError(
                f"pgmpy holds exp(−cost), so scale the costs to within ±{_LARGEST_COST}"
            )
        network.add_edges_from(itertools.combinations(sites, 2))
        network.add_factors(factor(list(sites), costs.shape, np.exp(-costs)))
    return network


def from_pgmpy(network: Any) -> MRF:
    """The MRF of a discrete Markov or Bayesian network, factor graph or junction tree.

    Site i is `variables_of(network)[i]`. Labels follow the order of the states in the first factor
    that names the variable. A Bayesian network's energy is −log p.
    """
    site_of = {variable: site for site, variable in enumerate(variables_of(network))}
    states: dict[Any, list[Any]] = {}
    factors: list[Factor] = []
    for factor in _tables(network):
        values = np.asarray(factor.values, np.float64)
        if not (values >= 0).all():
            raise InputError(f"the factor over {factor.variables} holds negative or NaN values")
        for axis, variable in enumerate(factor.variables):
            names = list(factor.state_names[variable])
            if set(states.setdefault(variable, names)) != set(names):
                raise InputError(f"factors disagree on the states of {variable!r}")
            values = values.take([names.index(name) for name in states[variable]], axis)
        with np.errstate(divide="ignore"):
            factors.append((tuple(site_of[v] for v in factor.variables), -np.log(values)))
    if not site_of or len(states) < len(site_of):
        raise InputError("every variable of the network needs a factor, which gives its states")
    return mrf_of_factors([len(states[variable]) for variable in site_of], factors)


def variables_of(network: Any) -> list[Any]:
    """A network's variables, in the order of its nodes.

    A factor graph's factor nodes are left out. In a junction tree or other cluster graph, each
    variable comes where a cluster first names it.
    """
    named = [variable for table in _tables(network) for variable in table.variables]
    models = import_extra("pgmpy.models", "pgmpy")
    if isinstance(network, models.ClusterGraph):
        nodes = [variable for cluster in network.nodes for variable in cluster]
    elif isinstance(network, models.FactorGraph):  # a factor's node may be the factor, or a name
        variables = set(named)
        nodes = [node for node in network.nodes if node in variables]
    else:
        nodes = list(network.nodes)
    return list(dict.fromkeys(nodes + named))


def _tables(network: Any) -> list[Any]:
    if hasattr(network, "get_cpds"):
        tables = network.get_cpds()
        if len(tables) != len(network.nodes):
            raise InputError("every variable of a Bayesian network needs its CPD")
    elif hasattr(network, "get_factors"):
        tables = network.get_factors()
    else:
        raise InputError(f"expected a discrete pgmpy network, not {type(network).__name__}")
    if others := [table for table in tables if not hasattr(table, "state_names")]:
        raise InputError(f"expected discrete tables, not a {type(others[0]).__name__}")
    return list(tables)
