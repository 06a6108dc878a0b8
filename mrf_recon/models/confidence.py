"""Turn an estimator's signals into the XCORR to expect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

_FURTHEST = 3.0  # standard deviations; a signal beyond those that were fitted counts as just beyond
_RIDGE = 0.1  # holds the slopes near 0 about as firmly as two more trials would


@dataclass(frozen=True, eq=False)
class Calibrator:
    """XCORR = expit(intercept + Σ slope × signal), with each signal held within its range."""

    intercept: float
    slopes: dict[str, float]
    lowest: dict[str, float]
    highest: dict[str, float]

    @classmethod
    def fit(cls, signals: Sequence[Mapping[str, float]], scores: Sequence[float]) -> "Calibrator":
        """Least squares, on trials that all have the same signals."""
        names = list(signals[0])
        table = np.array([[trial[name] for name in names] for trial in signals])
        centre, spread = table.mean(axis=0), table.std(axis=0) + 1e-6
        standard = np.clip((table - centre) / spread, -_FURTHEST, _FURTHEST)

        def errors(line: np.ndarray) -> np.ndarray:
            misses = expit(line[0] + standard @ line[1:]) - scores
            return np.r_[misses, 0.1 * _RIDGE * line[0], _RIDGE**0.5 * line[1:]]

        line = least_squares(errors, np.zeros(1 + len(names))).x
        slopes = line[1:] / spread
        columns = slopes, centre - _FURTHEST * spread, centre + _FURTHEST * spread
        by_name = (dict(zip(names, column.tolist(), strict=True)) for column in columns)
        return cls(float(line[0] - slopes @ centre), *by_name)

    def logit(self, signals: Mapping[str, float]) -> float:
        """The logit of the XCORR to expect."""
        return self.intercept + sum(
            slope * min(max(signals[name], self.lowest[name]), self.highest[name])
            for name, slope in self.slopes.items()
        )


@dataclass(frozen=True, eq=False)
class Calibration:
    """A calibrator for each kind of picture of a bag.

    Attributes
    ----------
    network, searched_network : for the network's pictures, alone and after searches.
    labelling : for a renderer's pictures of SIFT words, which the network judges.
    other_descriptor : for a renderer's pictures of words that the network can't read.
    """

    network: Calibrator
    searched_network: Calibrator
    labelling: Calibrator
    other_descriptor: Calibrator


def shift_to_match(logits: Sequence[float], scores: Sequence[float]) -> float:
    """What to add to some logits of confidence so that they are nearest their pictures' scores."""

    def errors(shift: np.ndarray) -> np.ndarray:
        return np.r_[expit(np.add(logits, shift)) - scores, 0.5 * _RIDGE * shift]

    return float(least_squares(errors, 0.0).x[0])
