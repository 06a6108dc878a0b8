"""A batch's folder: a PNG for each result, which holds only hashes, and a record beside it.

The record, in a hidden subfolder, has what a resumed batch reports. Its words are masked with the
histogram, so the folder does not give the features away either. In a folder of format version 1,
the PNG itself holds the record, unmasked.
"""

import hashlib
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from mrf_recon._utils.outputs import atomic_write, check_output, remove_partial_files, write_text
from mrf_recon.errors import InputError
from mrf_recon.features.images import to_pillow
from mrf_recon.inference.solution import Solution, TracePoint
from mrf_recon.result import Reconstruction, Trust

_NOTE, _RECORDS = "mrf_recon", ".mrf_recon"  # the PNG's text chunk, and the subfolder
_DEVICE = re.compile(r"(con|prn|aux|nul|(com|lpt)[\d¹²³]) *(\..*)?", re.IGNORECASE)  # on Windows
Record = dict[str, Any]


@dataclass(frozen=True)
class Key:
    """What a result was made from. `secret` is derived from the histogram, and is never stored."""

    secret: bytes
    settings: str

    def __str__(self) -> str:
        return f"{hashlib.sha256(self.secret).hexdigest()} {self.settings}"

    def masked(self, values: np.ndarray) -> np.ndarray:
        """Whole numbers hidden, or hidden ones restored."""
        pad = hashlib.shake_256(self.secret + self.settings.encode()).digest(4 * values.size)
        return values ^ np.frombuffer(pad, "<u4").reshape(values.shape)


def prepare(folder: Path) -> None:
    """Check that the folder can be written, and clear what a killed batch left half done."""
    check_output(folder / "result.png")
    for place in (folder, folder / _RECORDS):
        remove_partial_files(place)


def file_name(wanted: object, row: int, taken: set[str]) -> str:
    """A name that is safe on any system, and not among those `taken`, to which it is added."""
    name = re.sub(r"[^\w.+ -]", "_", str(wanted)).encode()[:200].decode(errors="ignore")
    name = name.strip(". -") or str(row)
    if _DEVICE.fullmatch(name):
        name = f"_{name}"
    while name.casefold() in taken:
        name = f"{name}_{row}"
    taken.add(name.casefold())
    return name


def old_pictures(folder: Path) -> dict[str, list[Path]]:
    """The pictures of format version 1, which named some rows otherwise, by histogram."""
    found = defaultdict(list)
    for path in sorted(folder.glob("*.png")):
        if not _record_path(path).exists() and "words" in (note := _note(path)):
            found[note["key"].split()[0]].append(path)
    return dict(found)


def _note(path: Path) -> Record:
    try:
        with Image.open(path) as picture:
            note = dict(json.loads(picture.info[_NOTE]))
        return note if len(note["key"].split()) == 2 else {}
    except (OSError, KeyError, ValueError, TypeError, AttributeError):
        return {}


def find(
    path: Path, key: Key, old_keys: Callable[[], Collection[str]], overwrite: bool
) -> Record | None:
    """The record of the picture at `path` if it stands, or None if it is to be drawn.

    `old_keys` are those that format version 1 may have given it.
    """
    if not path.exists():
        return None
    if not (note := _note(path)):
        raise InputError(f"{path} exists and is not a batch result, so it was left alone")
    histogram = note["key"].split()[0]
    old = "words" in note
    keys = old_keys() if old else [str(key)]
    if not any(ours.startswith(histogram) for ours in keys):
        raise InputError(f"{path} is another histogram's picture, so it was left alone")
    if overwrite and (old or note["key"] not in keys):
        return None
    if note["key"] not in keys:
        raise InputError(
            f"{path} was drawn with another model or other settings, so it was left alone; "
            "give --overwrite (overwrite=True) or another folder"
        )
    if old:
        return note
    try:
        record = json.loads(_record_path(path).read_bytes())
    except (OSError, ValueError):
        return {}  # the picture was copied without it
    return record if record.get("key") == str(key) else {}


def write(path: Path, key: Key, result: Reconstruction) -> Record:
    """Save a result. The picture comes last, since it marks the row as done."""
    record: Record = {"key": str(key), "trust": astuple(result.trust)}
    if (solution := result.solution) is not None and result.words is not None:
        both = np.stack([result.words, solution.labels.reshape(result.words.shape)])
        record |= {"masked": key.masked(both).tolist(), "status": solution.status}
        record |= {"energy": solution.energy, "lower_bound": solution.lower_bound}
    write_text(_record_path(path), json.dumps(record))
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text(_NOTE, json.dumps({"key": str(key)}))
    with atomic_write(path) as stream:
        to_pillow(result.image).save(stream, "PNG", pnginfo=chunks)
    return record


def read(path: Path, key: Key, record: Record, trust: Trust) -> Reconstruction:
    """The result that a picture and its record stand for."""
    with Image.open(io.BytesIO(path.read_bytes())) as picture:
        image = np.asarray(picture) / 255
    if "masked" in record:
        words, labels = key.masked(np.array(record["masked"]))
        return Reconstruction(image, words, solution_of(record, labels), trust)
    if "words" in record:
        return Reconstruction(
            image, np.array(record["words"]), solution_of(record, record["labels"]), trust
        )
    return Reconstruction(image, None, None, trust)


def solution_of(record: Record, labels: np.ndarray) -> Solution:
    """A record's solution, which has no times."""
    end = TracePoint(np.nan, record["energy"], record["lower_bound"])
    return Solution(np.ravel(labels), end.energy, end.lower_bound, record["status"], [end])


def _record_path(path: Path) -> Path:
    return path.parent / _RECORDS / f"{path.stem}.json"
