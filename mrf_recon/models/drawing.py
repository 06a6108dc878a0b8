"""From a stored vector to a picture: which estimator draws, and what it is given."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit

from mrf_recon.evaluation.metrics import xcorr
from mrf_recon.features.bag import Bag, is_fine
from mrf_recon.features.grid import GridFeatures
from mrf_recon.features.images import luma, resized
from mrf_recon.features.opaque import OpaqueFeatures
from mrf_recon.inference.solution import Status
from mrf_recon.models.cohesion import cohesion
from mrf_recon.models.estimators.direct import DirectEstimator, shaded
from mrf_recon.models.estimators.estimate import Estimate, Estimator, Observation, Signals
from mrf_recon.models.estimators.network import NetworkEstimator
from mrf_recon.models.estimators.search import SearchEstimator
from mrf_recon.models.model import Model
from mrf_recon.models.rounding import Rounding
from mrf_recon.models.search import Search, Solving, explore, search


@dataclass(frozen=True, eq=False)
class Drawing:
    """A picture, with all that its confidence follows from.

    Attributes
    ----------
    kind : which calibrator the signals are for: a field of `Calibration`, or "direct".
    labelling : the words behind the picture, if it has any.
    """

    picture: np.ndarray
    kind: str
    signals: Signals
    labelling: Search | Rounding | None


def observe(model: Model, evidence: ArrayLike | Bag) -> Observation:
    """What a stored vector, or a bag, says before any search."""
    if isinstance(model.features, OpaqueFeatures):
        assert not isinstance(evidence, Bag)
        return Observation(model.features.vector(evidence))
    bags = [evidence] if isinstance(evidence, Bag) else model.features.bags(evidence)
    bag, reading = model.read(bags)
    return Observation(bag.shares.ravel(), bag, reading)


def network_draws(model: Model, bag: Bag) -> bool:
    """Whether the network draws this bag when no solver is named.

    It draws all SIFT bags but those that a model's own energy and decoder were trained for: one
    word on each site of its own grid.
    """
    features = model.word_features
    on_own_grid = isinstance(features, GridFeatures) and bag.whole
    return features.convention is not None and not on_own_grid and model.original_weights is None


def takes_search(model: Model, bag: Bag) -> bool:
    """Whether a solver runs by default. With a fine pyramid it finds no more than the network."""
    return not (network_draws(model, bag) and is_fine(bag.layout.level))


def draw(model: Model, observation: Observation, solving: Solving, renderer: str | None) -> Drawing:
    """Search if need be, and draw. After Ctrl-C the labelling's status is "interrupted"."""
    bag = observation.bag
    if bag is None:
        assert model.direct is not None
        estimate = DirectEstimator(model.direct).estimate(observation)
        return Drawing(estimate.picture, "direct", estimate.signals, None)
    if solving.config is not None or not network_draws(model, bag):
        best = search(model.problem(bag, solving.seed), solving)
        return draw_labellings(model, observation, [best, *best.alternatives()], renderer)
    searches = explore(model, bag, solving) if takes_search(model, bag) else []
    return draw_by_network(model, observation, searches, solving, renderer)


def draw_by_network(
    model: Model,
    observation: Observation,
    searches: list[Search],
    solving: Solving,
    renderer: str | None,
) -> Drawing:
    """The network's picture, given any searches; or a named renderer's, of its rounded beliefs."""
    assert observation.bag is not None and observation.reading is not None
    stopped = any(one.status == "interrupted" for one in searches)
    status: Status = "interrupted" if stopped else "converged"
    estimate = _network_estimate(model, observation, searches, second_opinion=True)
    roundings = [
        Rounding(model, observation.bag, observation.reading.words, beliefs, solving.seed, status)
        for beliefs in estimate.beliefs
    ]
    if solving.callback is not None:
        try:
            for rounding in _improvements(roundings):
                solving.callback(rounding.words, rounding.solution.energy)
        except KeyboardInterrupt:  # the way for a callback to stop early
            roundings[-1] = dataclasses.replace(rounding, status="interrupted")
    if renderer is not None:
        return draw_labellings(model, observation, [roundings[-1].search()], renderer, estimate)
    picture = estimate.picture
    if model.direct is not None and model.direct_share:
        direct = DirectEstimator(model.direct).estimate(observation)
        picture = shaded(picture, direct.picture, model.direct_share)
    kind = "searched_network" if estimate.signals["searched"] else "network"
    return Drawing(picture, kind, estimate.signals, roundings[-1])


def draw_labellings(
    model: Model,
    observation: Observation,
    searches: list[Search],
    renderer: str | None,
    judge: Estimate | None = None,
) -> Drawing:
    """A renderer's picture of labellings of one problem, the best first.

    It is right only so far as it agrees with the best estimate that there is, its `judge`: the
    network's, or for another descriptor than SIFT the default renderer's.
    """
    assert observation.bag is not None
    name, default = model.renderer_name(renderer), model.renderer_name()
    searched = dataclasses.replace(observation, searches=searches)
    estimate = SearchEstimator(model.renderers[name], averaged=name == default).estimate(searched)
    if observation.reading is None:
        judge = estimate
        if name != default:
            judge = SearchEstimator(model.renderers[default], averaged=True).estimate(searched)
        kind = "other_descriptor"
        signals = judge.signals | {"cohesion": cohesion(model, observation.bag)}
    else:
        judge = judge or _network_estimate(model, observation, searches, second_opinion=False)
        kind, signals = "labelling", estimate.signals | judge.signals
    reference = luma(judge.picture)
    agreement = max(xcorr(resized(luma(estimate.picture), reference.shape), reference), 0)
    signals["agreement"] = agreement
    if kind == "labelling":
        # Were the network's picture the true mean, this would be exactly the XCORR to expect.
        product = agreement / (1 + math.exp(-judge.signals["network"]))
        signals["judged"] = float(logit(np.clip(product, 0.02, 0.98)))
    return Drawing(estimate.picture, kind, signals, searches[0])


def _network_estimate(
    model: Model, observation: Observation, searches: list[Search], second_opinion: bool
) -> Estimate:
    """The network is shown searches only where it was trained on them: without a fine pyramid.

    A `second_opinion`, from the mirror image, is taken only then: beside a search it costs little.
    """
    assert observation.bag is not None
    shown = [] if is_fine(observation.bag.layout.level) else searches
    renderer = model.renderers[model.renderer_name()]
    estimator: Estimator = NetworkEstimator(renderer, mirrored=second_opinion and bool(shown))
    return estimator.estimate(dataclasses.replace(observation, searches=shown))


def _improvements(roundings: list[Rounding]) -> list[Rounding]:
    """The last rounding, after those before it that make a descent in energy to it."""
    *earlier, last = roundings
    descent: list[Rounding] = []
    for rounding in earlier:
        ceiling = descent[-1].solution.energy if descent else math.inf
        if last.solution.energy < rounding.solution.energy < ceiling:
            descent.append(rounding)
    return [*descent, last]
