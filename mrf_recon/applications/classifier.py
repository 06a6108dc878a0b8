"""What does a linear classifier over histograms look for?"""

from typing import Any

import numpy as np
from scipy import sparse

from mrf_recon._utils.settings import unknown
from mrf_recon.api import rebuild
from mrf_recon.errors import InputError
from mrf_recon.features.bag import Bag
from mrf_recon.features.counts import apportion, as_vector
from mrf_recon.inference.registry import ConfigLike
from mrf_recon.models.loading import ModelLike, as_model
from mrf_recon.result import Reconstruction


def visualize_classifier(
    weights: Any,
    target: Any = None,
    *,
    model: ModelLike = None,
    config: ConfigLike = None,
    renderer: str | None = None,
    seed: int = 0,
) -> Reconstruction:
    """Reconstruct the histogram whose counts are in proportion to a class's positive weights.

    Parameters
    ----------
    weights : a (K,) vector, a (classes, K) matrix, or a fitted scikit-learn linear model.
    target : the class: one of the model's `classes_`, or a row of the matrix. For two classes the
        default is the positive one.

    The other parameters are those of `reconstruct`.

    >>> mrf_recon.visualize_classifier(LinearSVC().fit(hists, classes), "cup").save("cup.png")
    """
    model = as_model(model)
    features, vector = (
        model.word_features,
        as_vector(_class_weights(weights, target), "the weight vector"),
    )
    if len(vector) != features.length:
        raise InputError(
            f"there are {len(vector)} weights, but the model's vectors have {features.length} "
            "values"
        )
    positive, coding, layout = (
        np.maximum(vector.astype(np.float64), 0),
        features.coding,
        features.layout(),
    )
    pyramid, bags = coding.pyramid.likeliest(positive), []
    if not pyramid.finest_values(positive).any():
        raise InputError("no weight is positive, so no word speaks for this class")
    for order in coding.orders(pyramid):
        cells = order.finest_values(positive).copy()
        cells[~cells.any(axis=1)] = cells.sum(axis=0)
        bags.append(Bag(np.stack(list(map(apportion, cells, layout.cell_sizes))), layout))
    return rebuild(model, model.likelier(bags), config, renderer, seed)


def _class_weights(weights: Any, target: Any) -> np.ndarray:
    classes = None
    if hasattr(weights, "fit"):
        if not hasattr(weights, "coef_"):
            raise InputError(
                f"this {type(weights).__name__} has no coef_: give a fitted linear model"
            )
        if (
            getattr(weights, "kernel", None) == "linear"
            and len(getattr(weights, "classes_", ())) > 2
        ):
            raise InputError("a multi-class SVC has weights for pairs of classes; use LinearSVC")
        weights, classes = weights.coef_, getattr(weights, "classes_", None)
    matrix = np.atleast_2d(weights.toarray() if sparse.issparse(weights) else weights)
    matrix = matrix.T if matrix.shape[1] == 1 else matrix
    names = list(range(len(matrix))) if classes is None else np.asarray(classes).tolist()
    if target is None and len(matrix) == 1:
        return matrix[0]
    if target is None:
        raise InputError(f"say which class to show: {', '.join(map(str, names))}")
    if target not in names:
        raise unknown("class", target, map(repr, names))
    if len(matrix) == 1 and len(names) == 2:
        return matrix[0] if target == names[1] else -matrix[0]
    return matrix[names.index(target)]
