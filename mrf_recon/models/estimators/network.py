"""Let the network draw, from the bag and from whatever any searches found."""

import numpy as np

from mrf_recon.models.estimators.estimate import Estimate, Observation
from mrf_recon.models.network.reading import CLEAR_LOGIT


class NetworkEstimator:
    """Its picture is the mean over the photos that fit, so it is sharp only where they agree."""

    def estimate(self, observation: Observation) -> Estimate:
        """Among the signals, "network" is the logit of the XCORR that the network expects."""
        reading = observation.reading
        assert reading is not None
        found = [(one.problem.palette, one.solution.labels) for one in observation.searches]
        picture, expected, beliefs = reading.finish(found)
        signals = {
            "network": expected,
            "contrast": float(np.log(picture.std() + 0.01)),
            "shuffled": float(np.clip(reading.shuffled, -CLEAR_LOGIT, CLEAR_LOGIT)),
            "searched": float(bool(found)),
        }
        return Estimate(picture, signals, beliefs)
