"""How far to believe a drawing."""

import math

from scipy.special import expit

from mrf_recon.models.ceiling import relative_ceiling
from mrf_recon.models.cohesion import lacks_cohesion, plausibility
from mrf_recon.models.drawing import Drawing
from mrf_recon.models.estimators.estimate import Observation
from mrf_recon.models.loading import load_model
from mrf_recon.models.model import Model
from mrf_recon.result import Trust

# A picture is called a guess below this confidence. Both are set by judgement. The bar is higher
# for a mean over the photos that fit, since blobs of light and shade flatter XCORR.
_GUESS_IF_CRISP, _GUESS_IF_MEAN = 0.5, 0.6


def trust_of(model: Model, observation: Observation, drawing: Drawing) -> Trust:
    """The confidence, and whether the layout is a guess and the vector fits the model."""
    confidence = float(expit(confidence_logit(model, drawing) + model.confidence_shift))
    if observation.reading is not None:
        plausible = observation.reading.plausible
        # That verdict costs the picture all its confidence, so a second test must agree.
        if plausible is False and not lacks_cohesion(model, observation.reading.bag):
            plausible = None
    elif observation.bag is not None:
        plausible = plausibility(model, observation.bag, drawing.signals["cohesion"])
        confidence *= relative_ceiling(model) * drawing.signals["agreement"]
    else:
        assert model.direct is not None
        plausible = model.direct.plausibility(observation.values)
    if plausible is False or math.isnan(confidence):
        confidence = 0.0
    is_crisp = drawing.kind in ("labelling", "other_descriptor")
    guessed = confidence < (_GUESS_IF_CRISP if is_crisp else _GUESS_IF_MEAN)
    return Trust(confidence, guessed, plausible, coloured=drawing.picture.ndim == 3)


def confidence_logit(model: Model, drawing: Drawing) -> float:
    """The logit of the XCORR to expect, before the model's own shift."""
    if drawing.kind == "direct":
        assert model.direct is not None
        return model.direct.calibrator.logit(drawing.signals)
    calibration = model.calibration or load_model().calibration
    return float(getattr(calibration, drawing.kind).logit(drawing.signals))
