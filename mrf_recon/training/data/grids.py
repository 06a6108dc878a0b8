"""Word grids that come ready-made, one .npy file for each image."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mrf_recon._utils.parallel import Workers
from mrf_recon.errors import InputError
from mrf_recon.features.geometry import Geometry
from mrf_recon.formats.arrays import read_tree
from mrf_recon.training.data.corpus import Encoded, map_images
from mrf_recon.training.data.views import Resizer

log = logging.getLogger("mrf_recon")


class ReadyGrids:
    """The grid of `folder/a/b.jpg` is `grids/a/b.npy`. Images without are named and skipped."""

    def __init__(self, folder: Path, paths: list[Path], grids: Path, geometry: Geometry) -> None:
        self.geometry = geometry
        self.images: list[Path] = []
        self.files: list[Path] = []
        self.lowest, self.highest = np.inf, -1
        fault = None
        for path in paths:
            file = (grids / path.relative_to(folder)).with_suffix(".npy")
            try:
                grid = self._read(file)
            except InputError as error:
                log.warning("skipped %s", fault := error)
                continue
            self.images.append(path)
            self.files.append(file)
            self.lowest, self.highest = min(self.lowest, grid.min()), max(self.highest, grid.max())
        if not self.files:
            raise InputError(f"no image has a usable word grid; the last fault: {fault}")

    def orient(self, stored: np.ndarray) -> np.ndarray:
        """The (K, D) vocabulary: K is the smaller side that holds every word id."""
        if self.lowest > 0 and self.highest in stored.shape:
            raise InputError(
                f"word ids run from {self.lowest} to {self.highest}; they must start at 0"
            )
        options = [v for v in (stored, stored.T) if len(v) > self.highest]
        if not options:
            raise InputError(
                f"the grids use word {self.highest}, but the vocabulary is {stored.shape}"
            )
        return np.ascontiguousarray(min(options, key=len))

    def encoded(self, coloured: bool, workers: Workers, quiet: bool) -> Iterator[Encoded]:
        """Each image's grid and pixels, as its only view."""
        resizer = Resizer(self.geometry, coloured)
        for index, planes in map_images(resizer, self.images, workers, "reading", quiet):
            yield Encoded(index, self._read(self.files[index])[None], planes[None])

    def _read(self, file: Path) -> np.ndarray:
        grid = read_tree(file)
        if not isinstance(grid, np.ndarray):
            raise InputError(f"{file} holds no array of numbers")
        if grid.shape not in (self.geometry.shape, (self.geometry.sites,)):
            raise InputError(
                f"{file}: shape {grid.shape}, but the recipe's grid is {self.geometry.shape}"
            )
        if not (np.isfinite(grid) & (grid >= 0) & (grid == np.rint(grid))).all():
            raise InputError(f"{file}: word ids must be whole numbers from 0 up")
        return grid.astype(np.int64).reshape(self.geometry.shape)
