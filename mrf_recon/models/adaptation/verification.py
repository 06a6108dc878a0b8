"""Find the pipeline behind some examples, and refuse it unless it reproduces them."""

import dataclasses
import itertools
from collections.abc import Iterable

import numpy as np

from mrf_recon.errors import InputError
from mrf_recon.features.coding import Form
from mrf_recon.features.conventions import (
    NAMED,
    Convention,
    fitting_order,
    fitting_scale,
    identify,
)
from mrf_recon.features.dense import DenseFeatures
from mrf_recon.models.adaptation.discovery import Discovery
from mrf_recon.models.adaptation.examples import (
    Example,
    agreement,
    cells_of_vector,
    estimated_idf,
    possible_codings,
)
from mrf_recon.models.adaptation.samplings import Stated

_CHECKED = 6  # examples that are encoded again in full
_LEAST_GAIN = 0.5  # of the way from the agreement of the photo's negative to a perfect one


def features_of_examples(
    centroids: np.ndarray,
    reference: np.ndarray,
    descriptor: str | None,
    stated: Stated,
    form: Form,
    examples: list[Example],
) -> tuple[DenseFeatures, str]:
    """The features, and a line that says how well they reproduce the examples."""
    if descriptor is None:
        orders = fitting_order(centroids, reference)
        libraries = {known.order: known.library for known in NAMED.values()}
        scaled = fitting_scale(centroids, Convention(order=orders[0]), reference)
        conventions = [
            dataclasses.replace(scaled, library=libraries.get(order, "opencv"), order=order)
            for order in orders
        ]
    else:
        conventions = [identify(centroids, reference, descriptor)]
        stated = dataclasses.replace(stated, library=conventions[0].library)
    few = examples[:_CHECKED]
    codings = possible_codings(few, len(centroids), form)
    (convention, sampling, _), coding = Discovery(centroids, codings, few, stated).search(
        conventions
    )
    sizes = [sampling.resized(example.grey.shape) for example in examples]
    height, width = np.median(sizes, axis=0).astype(int).tolist()
    features = DenseFeatures(
        vocabulary=centroids, coding=coding, convention=convention, sampling=sampling,
        repeats=np.ones(len(centroids)), usual_size=(height, width),
    )  # fmt: skip
    features = _refined(features, examples)
    scores = [agreement(features, example) for example in few]
    chance = np.mean([agreement(features, example, negative=True) for example in few[:2]])
    # One odd photo among many need not stop the rest.
    worst = np.argsort(scores)[len(scores) // 4]
    if (scores[worst] - chance) < _LEAST_GAIN * (1 - chance):
        raise InputError(
            f"no dense SIFT pipeline reproduces the vector of {few[worst].name}: the best, "
            f"{sampling}, shares {scores[worst]:.0%} of its words, and the photo's negative "
            f"{chance:.0%}. Check that the photo, vector and vocabulary belong together, and state "
            "any window, step or size that you know; for detected keypoints or other encodings, "
            "use 'train --features' with no vocabulary"
        )
    return (
        features,
        f"\n{'reproduces':12}{np.mean(scores):.1%} of the words of {len(few)} "
        f"example{'s' * (len(few) > 1)}",
    )


def _refined(features: DenseFeatures, examples: list[Example]) -> DenseFeatures:
    """Settle what the search could not see: OpenCV's angle, soft assignment and an unknown idf."""

    def best(options: Iterable[DenseFeatures]) -> DenseFeatures:
        return max(options, key=lambda option: sum(agreement(option, e) for e in examples[:2]))

    def coded(**changes: object) -> DenseFeatures:
        return dataclasses.replace(features, coding=dataclasses.replace(features.coding, **changes))  # type: ignore[arg-type]

    if features.convention.library == "opencv":
        angled = dataclasses.replace(features.sampling, angle=-1)
        features = best([features, dataclasses.replace(features, sampling=angled)])
    coding, example = features.coding, examples[0]
    cells = cells_of_vector(coding, example.vector)
    if coding.weighting is None and cells.counts() is None:
        hard = cells_of_vector(coding, features.encode(example.grey)).values
        if np.count_nonzero(cells.values) < 1.1 * np.count_nonzero(hard):
            if agreement(features, example) > 0.97:  # counts, saved with too few digits to tell
                return coded(weighting="soft", neighbours=1)
            return coded(weighting="tfidf", idf=estimated_idf(features, examples))
    elif coding.weighting != "soft" and not (
        coding.weighting is None and agreement(features, example) < 0.9
    ):
        return features
    # Equal weights for a few neighbours give whole counts too.
    settings = itertools.product((2, 3, 5, 10, len(features.vocabulary)), (0.1, 0.2, 100))
    soft = [coded(weighting="soft", neighbours=n, softness=s) for n, s in settings]
    return best(soft if coding.weighting or cells.counts() is None else [features, *soft])
