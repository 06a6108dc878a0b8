"""Pair a folder's photos with their stored vectors."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from mrf_recon._utils.files import PathLike, find_files
from mrf_recon.errors import InputError
from mrf_recon.features.images import SUFFIXES, find_images, load_grey
from mrf_recon.formats.histograms.entries import Entry, entries_of
from mrf_recon.formats.histograms.read import HISTOGRAM_SUFFIXES, read_vectors

FeaturesLike = PathLike | Mapping[str, ArrayLike] | Iterable[ArrayLike]


class Pair(NamedTuple):
    """A photo, under its path below the folder, and its vector."""

    name: str
    path: Path
    values: Any


def read_pairs(
    folder: PathLike,
    features: FeaturesLike,
    length: int | None = None,
    index_base: int | None = None,
    key: str | None = None,
    spare: bool = False,
) -> tuple[list[Pair], int]:
    """The pairs, and the number of photos and vectors left over, each of which is named.

    With `spare`, more vectors than photos are expected.
    """
    photos = {path.relative_to(folder).as_posix(): path for path in find_images(folder)}
    entries = read_features(features, length, index_base, key, len(photos))
    if any(name for name, _ in entries):
        matched = match_names([name for name, _ in entries], list(photos))
    else:
        matched = _in_order(photos, len(entries))
    faults, pairs = [], {}
    for row, ((name, values), photo) in enumerate(zip(entries, matched, strict=True)):
        if photo is None and spare:
            continue
        if photo is None:
            faults.append(f"the vector {name or row} matches no photo, or several")
        elif photo in pairs:
            raise InputError(f"two vectors are for {photo}; one is called {name}")
        elif isinstance(values, InputError):
            faults.append(f"the vector of {photo} is unusable: {values}")
        else:
            pairs[photo] = Pair(photo, photos[photo], values)
    if not pairs:
        raise InputError(
            f"no vector goes with a photo, such as {next(iter(photos))}: "
            f"{faults[0] if faults else 'there are none'}"
        )
    faults += [f"the photo {name} has no vector" for name in sorted(photos.keys() - set(matched))]
    for fault in faults:
        logging.getLogger("mrf_recon").warning("skipped: %s", fault)
    return [pairs[name] for name in photos if name in pairs], len(faults)


def read_features(
    features: FeaturesLike,
    length: int | None,
    index_base: int | None,
    key: str | None,
    rows: int | None,
) -> list[Entry]:
    """The vectors of a file, of a folder with a file for each photo, or in memory."""
    if not isinstance(features, str | os.PathLike):
        if key is not None or index_base is not None:
            raise InputError("key and index_base apply only to a file of features")
        return list(entries_of(features))
    if not (source := Path(features)).is_dir():
        return read_vectors(source, length, 1, index_base, key, rows)
    return [
        Entry(path.relative_to(source).with_suffix("").as_posix(), values)
        for path in find_files(source, HISTOGRAM_SUFFIXES, "vectors")
        for _, values in read_vectors(path, length, 1, index_base, key)
    ]


def match_names(names: Sequence[str], photos: Sequence[str]) -> list[str | None]:
    """For each name, the one photo whose path ends as it does, or that it ends with.

    Letter case, backslashes and the suffix matter only where they tell photos apart.
    """

    def parts(name: str, loose: int) -> tuple[str, ...]:
        path = PurePosixPath(name.strip().replace("\\", "/"))
        if loose and path.suffix.lower() in SUFFIXES:
            path = path.with_suffix("")
        return tuple(part.casefold() for part in path.parts) if loose else path.parts

    whole: dict[tuple[int, tuple[str, ...]], list[str]] = defaultdict(list)
    ends: dict[tuple[int, tuple[str, ...]], list[str]] = defaultdict(list)
    for photo in photos:
        for loose in (0, 1):
            own = parts(photo, loose)
            whole[loose, own].append(photo)
            for start in range(1, len(own)):
                ends[loose, own[start:]].append(photo)

    def match(name: str) -> str | None:
        for loose in (0, 1):
            own = parts(name, loose)
            options = [
                *(whole.get((loose, own[k:])) for k in range(len(own))),
                ends.get((loose, own)),
            ]
            if found := next(filter(None, options), None):
                return found[0] if len(found) == 1 else None
        return None

    return list(map(match, names))


def _in_order(photos: dict[str, Path], rows: int) -> list[str | None]:
    """The order in which `encode` writes: sorted, less the photos that it can't read."""

    def readable(path: Path) -> bool:
        try:
            return bool(load_grey(path).size)
        except InputError:
            return False

    names = [name for name, path in photos.items() if rows == len(photos) or readable(path)]
    if len(names) != rows:
        raise InputError(
            f"there are {rows} unnamed vectors for {len(names)} readable photos, so they can't be "
            "paired in order; name each vector by its photo's path below the folder"
        )
    return list(names)
