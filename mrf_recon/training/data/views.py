"""One image file → several views of it."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mrf_recon._utils import limits
from mrf_recon.errors import InputError
from mrf_recon.features.geometry import Geometry
from mrf_recon.features.images import decode_grey, resize

_FILES_A_JOB = 32
_BYTES_A_JOB = 16 << 20


class UnusableFile(InputError):
    """A fault of one file, which training skips."""


@dataclass(frozen=True)
class Source:
    """An image file's bytes, so that cluster workers need no shared disk."""

    index: int
    name: str  # a Path could not be unpickled on another system
    data: bytes | UnusableFile

    def grey(self) -> np.ndarray:
        """The decoded picture."""
        if isinstance(self.data, UnusableFile):
            raise self.data
        try:
            return decode_grey(io.BytesIO(self.data), self.name)
        except InputError as error:
            raise UnusableFile(str(error)) from error


@dataclass(frozen=True)
class Resizer:
    """One image → its place among the files, and its pixels at the geometry's size."""

    geometry: Geometry

    def __call__(self, source: Source) -> tuple[int, np.ndarray]:
        return source.index, resize(source.grey(), self.geometry.height, self.geometry.width)


def read_sources(paths: list[Path]) -> Iterator[list[Source]]:
    """The files in groups of about a job's worth, read only when asked for."""
    group: list[Source] = []
    size = 0
    for index, path in enumerate(paths):
        try:
            limits.check_file(path)
            data = path.read_bytes()
            group.append(Source(index, str(path), data))
            size += len(data)
        except (OSError, InputError) as error:
            group.append(Source(index, str(path), UnusableFile(str(error))))
        if len(group) == _FILES_A_JOB or size > _BYTES_A_JOB or index == len(paths) - 1:
            yield group
            group, size = [], 0


def make_views(
    grey: np.ndarray, geometry: Geometry, count: int, min_crop: float, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """The whole image, then its mirror image, then random crops, every other one mirrored."""
    yield resize(grey, geometry.height, geometry.width)
    if grey.size > 16 * geometry.height * geometry.width:
        grey = resize(grey, 4 * geometry.height, 4 * geometry.width)
    size = np.array(grey.shape)
    for view in range(1, count):
        # Squaring favours mild crops, which keep the framing that location priors rely on.
        kept = 1 - (1 - min_crop) * rng.random(2) ** 2 if view > 1 else 1
        height, width = np.maximum(np.rint(size * kept).astype(int), 1)
        top, left = rng.integers(size - (height, width) + 1)
        crop = grey[top : top + height, left : left + width]
        crop = resize(crop, geometry.height, geometry.width)
        yield np.ascontiguousarray(crop[:, ::-1]) if view % 2 else crop
