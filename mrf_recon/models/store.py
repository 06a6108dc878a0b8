"""The model file: a NumPy .npz archive with a JSON header and no pickles."""

import dataclasses
import hashlib
import json
import os
import zipfile
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mrf_recon import limits
from mrf_recon.errors import InputError
from mrf_recon.features.descriptors import FROM_OPENCV, Descriptor, Extractor
from mrf_recon.features.geometry import Geometry
from mrf_recon.files import PathLike, atomic_write
from mrf_recon.models.arrays import expect
from mrf_recon.models.location import LocationPriors
from mrf_recon.models.model import Model, Weights
from mrf_recon.models.placer import Placer
from mrf_recon.models.potentials import CountPotentials, FactoredPotentials
from mrf_recon.rendering.decoder import Decoder
from mrf_recon.rendering.hoggles import Hoggles
from mrf_recon.settings import from_mapping, unknown

FORMAT = "mrf_recon model"
VERSION = 1
BUNDLED = Path(__file__).with_name("bundled.npz")
POTENTIALS: dict[str, Any] = {"factored": FactoredPotentials, "counts": CountPotentials}
RENDERERS: dict[str, Any] = {"decoder": Decoder, "hoggles": Hoggles}
_COMPRESSED_UP_TO = 256 << 20  # past this, compression would take minutes

ModelLike = Model | PathLike | None


def load_model(path: PathLike | None = None, *, extractor: Extractor | None = None) -> Model:
    """Read a model file; by default the bundled one.

    A model trained with a Python callable needs it again as `extractor` in order to encode images.
    """
    if not isinstance(path, str | os.PathLike | None):
        raise InputError(
            f"a model is a Model or its file, not {type(path).__name__}; a solver goes in config="
        )
    model = _bundled() if path is None else _read(Path(path))
    if extractor is None:
        return model
    if model.descriptor.convention != "custom":
        raise InputError(f"this model has its own descriptor, {model.descriptor.convention}")
    return dataclasses.replace(model, descriptor=Descriptor("custom", model.geometry, extractor))


def as_model(model: ModelLike) -> Model:
    """A model from a model, a path or None."""
    return model if isinstance(model, Model) else load_model(model)


def save_model(model: Model, path: PathLike) -> None:
    """Write a model file, atomically."""
    arrays = _arrays(model)
    size = sum(array.nbytes for array in arrays.values())
    limits.check_memory("opening this model", size)
    save = np.savez_compressed if size <= _COMPRESSED_UP_TO else np.savez
    with atomic_write(path) as stream:
        save(stream, allow_pickle=False, **arrays)


def model_digest(model: Model) -> str:
    """A hash of everything in the model."""
    digest = hashlib.sha256()
    for array in _arrays(model).values():
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _arrays(model: Model) -> dict[str, np.ndarray]:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "descriptor": model.descriptor.convention,
        "geometry": dataclasses.asdict(model.geometry),
        "potentials": model.potentials.kind,
        "placer": model.placer is not None,
        "weights": dataclasses.asdict(model.weights),
        "renderers": list(model.renderers),
        "info": model.info,
    }
    parts: dict[str, Any] = {
        "potentials": model.potentials,
        "priors": model.priors,
        **model.renderers,
    }
    if model.placer is not None:
        parts["placer"] = model.placer
    return {
        "header": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "vocabulary": model.vocabulary,
        **{
            f"{name}/{array.name}": getattr(part, array.name)
            for name, part in parts.items()
            for array in dataclasses.fields(part)
        },
    }


@cache
def _bundled() -> Model:
    return _read(BUNDLED)


def _read(path: Path) -> Model:
    if not path.is_file():
        limits.check_file(path)
    try:
        with zipfile.ZipFile(path) as archive:
            limits.check_memory("opening it", sum(item.file_size for item in archive.infolist()))
        with np.load(path, allow_pickle=False) as archive:
            return _build(archive)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (
        zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, AttributeError,
        RuntimeError, MemoryError,
    ) as error:  # fmt: skip
        raise InputError(f"{path} is truncated, damaged or not a model file: {error}") from error


def _build(archive: Any) -> Model:
    header = json.loads(archive["header"].tobytes()) if "header" in archive else {}
    if header.get("format") != FORMAT:
        raise InputError("not an mrf_recon model file")
    if header["version"] > VERSION:
        raise InputError(
            f"its format version, {header['version']}, is newer than this release reads "
            f"({VERSION}); upgrade mrf_recon"
        )

    def read(name: str) -> np.ndarray:
        array = archive[name]
        array.flags.writeable = False  # the bundled model is shared by every caller
        return array

    def part(name: str, cls: Any) -> Any:
        return cls(*(read(f"{name}/{array.name}") for array in dataclasses.fields(cls)))

    if header["descriptor"] not in (conventions := (*FROM_OPENCV, "hog", "custom")):
        raise unknown("descriptor", header["descriptor"], conventions)
    geometry = from_mapping(Geometry, header["geometry"], "geometry")
    model = Model(
        Descriptor(header["descriptor"], geometry),
        read("vocabulary"),
        part("potentials", POTENTIALS[header["potentials"]]),
        part("priors", LocationPriors),
        part("placer", Placer) if header["placer"] else None,
        from_mapping(Weights, header["weights"], "weight"),
        {name: part(name, RENDERERS[name]) for name in header["renderers"]},
        header["info"],
    )
    n_words, _ = expect("vocabulary", model.vocabulary, None, None)
    model.potentials.check(n_words, geometry.sites)
    model.priors.check(n_words, geometry.sites)
    if model.placer is not None:
        model.placer.check(n_words, geometry.sites)
    for renderer in model.renderers.values():
        renderer.check(n_words, geometry)
    return model
