"""What every estimator takes and gives."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from mrf_recon.features.bag import Bag
from mrf_recon.models.network.reading import Reading
from mrf_recon.models.search import Search

Signals = dict[str, float]  # measures of success by name, from which the confidence follows


@dataclass(frozen=True, eq=False)
class Observation:
    """What is known about one photo.

    Attributes
    ----------
    values : the checked vector; or, if it has words, each cell's shares of them, end to end.
    bag : its counts, if it has words.
    reading : the network's first rounds on the bag, if the words are SIFT's.
    searches : labellings of the bag that a solver has found, if any.
    """

    values: np.ndarray
    bag: Bag | None = None
    reading: Reading | None = None
    searches: list[Search] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A picture in [0, 1], and signals of how good it is.

    `beliefs` are the network's only: for each round, each site's distribution over its words.
    """

    picture: np.ndarray
    signals: Signals
    beliefs: list[np.ndarray] = field(default_factory=list)


class Estimator(Protocol):
    """A maker of pictures."""

    def estimate(self, observation: Observation) -> Estimate:
        """Its picture of the photo."""
