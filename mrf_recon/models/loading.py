"""Open model files, and the package's own."""

import dataclasses
import os
from functools import cache
from pathlib import Path

from mrf_recon._utils.files import PathLike
from mrf_recon._utils.validation import expect
from mrf_recon.errors import InputError
from mrf_recon.features.descriptors import Descriptor, Extractor
from mrf_recon.features.grid import GridFeatures
from mrf_recon.models import store
from mrf_recon.models.model import Model
from mrf_recon.models.network.network import BUNDLED

ModelLike = Model | PathLike | None


def load_model(path: PathLike | None = None, *, extractor: Extractor | None = None) -> Model:
    """Read a model file; by default the bundled one.

    A model trained with a Python callable needs it again as `extractor` in order to encode images.

    >>> model = mrf_recon.load_model("model.npz")
    """
    if not isinstance(path, str | os.PathLike | None):
        raise InputError(
            f"a model is a Model or its file, not {type(path).__name__}; a solver goes in config="
        )
    model = _bundled() if path is None else _read(Path(path))
    if extractor is None:
        return model
    if (
        not isinstance(model.features, GridFeatures)
        or model.features.descriptor.convention != "custom"
    ):
        raise InputError(f"this model takes no extractor; it is for {model.features}")
    descriptor = Descriptor("custom", model.geometry, extractor)
    features = dataclasses.replace(model.features, descriptor=descriptor)
    return dataclasses.replace(model, features=features)


def as_model(model: ModelLike) -> Model:
    """A model from a model, a path or None."""
    return model if isinstance(model, Model) else load_model(model)


def is_bundled(model: Model) -> bool:
    """Whether this is the bundled model, for vectors in any stored form."""
    bundled = _bundled()
    same_parts = model.terms is bundled.terms and model.renderers is bundled.renderers
    return same_parts and model.weights == bundled.weights


@cache
def _bundled() -> Model:
    return _read(BUNDLED)


def _read(path: Path) -> Model:
    fields = store.read_fields(path)
    try:
        former_digests = fields.pop("former_digests", ())
        model = Model(**fields)
        object.__setattr__(model, "former_digests", former_digests)  # no copy inherits them
        if model.terms:
            expect("vocabulary", model.vocabulary, None, None)
        for part in (*model.terms.values(), *model.renderers.values(), model.network):
            if part is not None and hasattr(part, "check"):
                part.check(model.n_words, model.geometry)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    return model
