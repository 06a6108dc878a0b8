"""The model file: a NumPy .npz archive with a JSON header and no pickles."""

import dataclasses
import hashlib
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mrf_recon._utils import limits
from mrf_recon._utils.files import PathLike
from mrf_recon._utils.outputs import atomic_write
from mrf_recon._utils.settings import from_mapping
from mrf_recon.errors import InputError
from mrf_recon.models import version1, version2
from mrf_recon.models.parts import PARTS, kind_of

FORMAT = "mrf_recon model"
VERSION = 3
_COMPRESSED_UP_TO = 256 << 20  # past this, compression would take minutes
# Every other field of a model holds parts.
_PLAIN = ("weights", "info", "direct_share", "confidence_shift", "original_weights")

Fields = dict[str, Any]


def write_fields(fields: Fields, path: PathLike) -> None:
    """Write a model's fields, atomically."""
    arrays = _arrays(fields)
    size = sum(array.nbytes for array in arrays.values())
    limits.check_memory("opening this model", size)
    save = np.savez_compressed if size <= _COMPRESSED_UP_TO else np.savez
    with atomic_write(path) as stream:
        save(stream, allow_pickle=False, **arrays)


def digest_fields(fields: Fields) -> str:
    """A hash of everything that the file would hold."""
    digest = hashlib.sha256()
    for array in _arrays(fields).values():
        digest.update(array.tobytes())
    return digest.hexdigest()


def read_fields(path: Path) -> Fields:
    """The fields of the model in a file of any released version."""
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


def _arrays(fields: Fields) -> dict[str, np.ndarray]:
    """The archive's members. An array that two parts share is stored once."""
    arrays: dict[int, tuple[str, np.ndarray]] = {}

    def plain(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject:
                raise InputError(f"{path} holds Python objects, which a model file can't")
            return {"$array": arrays.setdefault(id(value), (path, value))[0]}
        if dataclasses.is_dataclass(value):
            stored = (f.name for f in dataclasses.fields(value) if f.metadata.get("stored", True))
            value = {name: getattr(value, name) for name in stored}
        if isinstance(value, Mapping):
            return {key: plain(item, f"{path}/{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, f"{path}/{k}") for k, item in enumerate(value)]
        if not isinstance(value, str | int | float | np.number | np.bool_ | None):
            raise InputError(f"{path} is a {type(value).__name__}, which a model file can't hold")
        return value.item() if isinstance(value, np.generic) else value

    def parts(value: Any, path: str) -> Any:
        if isinstance(value, Mapping):
            return {name: parts(part, f"{path}/{name}") for name, part in value.items()}
        return None if value is None else {"$kind": kind_of(value)} | plain(value, path)

    header = {"format": FORMAT, "version": VERSION} | {
        name: (plain if name in _PLAIN else parts)(value, name) for name, value in fields.items()
    }
    return {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)} | dict(arrays.values())


def _build(archive: Any) -> Fields:
    header = json.loads(archive["header"].tobytes()) if "header" in archive else {}
    if header.get("format") != FORMAT:
        raise InputError("not an mrf_recon model file")
    if header["version"] > VERSION:
        raise InputError(
            f"its format version, {header['version']}, is newer than this release reads "
            f"({VERSION}); upgrade mrf_recon"
        )
    version = header["version"]
    if version == 1:
        header = version1.upgrade(header, archive)
    if version <= 2:
        header = version2.upgrade(header, archive)
    if version == 2:
        header["former_digests"] = version2.digests(archive)
    arrays: dict[str, np.ndarray] = {}

    def revive(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(revive, value))
        if not isinstance(value, dict):
            return value
        if (name := value.get("$array")) is not None:
            if name not in arrays:
                arrays[name] = archive[name]
                arrays[name].flags.writeable = False  # every caller shares the bundled model
            return arrays[name]
        values = {key: revive(item) for key, item in value.items()}
        if (kind := values.pop("$kind", None)) is None:
            return values
        if kind not in PARTS:
            raise InputError(
                f"it holds a part of kind {kind!r}; register its class with "
                "mrf_recon.register_part before loading"
            )
        return from_mapping(PARTS[kind], values, kind)

    fields = {name: revive(v) for name, v in header.items() if name not in ("format", "version")}
    arrays.clear()  # `revive` refers to itself, and would keep them until the next collection
    return fields
