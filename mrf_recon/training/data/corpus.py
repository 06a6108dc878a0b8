"""Stream a folder of images into word grids on disk."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from mrf_recon._utils.outputs import atomic_write
from mrf_recon._utils.parallel import Workers
from mrf_recon.errors import InputError
from mrf_recon.features.descriptors import Descriptor
from mrf_recon.features.geometry import Geometry
from mrf_recon.features.vocabulary import nearest_words
from mrf_recon.training.data.views import Source, UnusableFile, make_views, read_sources
from mrf_recon.training.recipe import ViewsRecipe
from mrf_recon.training.stages import Arrays, Stages

Result = TypeVar("Result")
log = logging.getLogger("mrf_recon")


@dataclass(frozen=True)
class Corpus:
    """Memory-mapped training data. View 0 of each image is the image itself."""

    words: np.ndarray  # (images, views, rows, cols)
    pixels: np.ndarray  # (images, the first few views, height, width), uint8


@dataclass(frozen=True)
class Encoder:
    """One image → the word grids and pixels of its views."""

    descriptor: Descriptor
    vocabulary: np.ndarray
    views: ViewsRecipe
    seed: int

    def __call__(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        geometry, rng = self.descriptor.geometry, np.random.default_rng([self.seed, source.index])
        views = list(
            make_views(source.grey(), geometry, self.views.count, self.views.min_crop, rng)
        )
        vectors = np.concatenate([self.descriptor(view) for view in views])
        words = nearest_words(vectors, self.vocabulary, exact=False)
        return words.reshape(-1, *geometry.shape), np.stack(views[: self.views.with_pixels])


def map_images(
    function: Callable[[Source], Result],
    paths: list[Path],
    workers: Workers,
    title: str,
    quiet: bool,
) -> Iterator[Result]:
    """`function` of each image, in order. An unreadable file is named and skipped."""
    read = 0
    with tqdm(desc=title, total=len(paths), unit="image", disable=quiet) as bar:
        for results in workers.map(_apply, function, read_sources(paths), ordered=True):
            for result in results:
                if isinstance(result, InputError):
                    log.warning("skipped %s", result)
                else:
                    read += 1
                    yield result
            bar.update(len(results))
    if not read:
        raise InputError(f"none of the {len(paths)} files could be used")


def store_corpus(
    encoded: Iterator[tuple[np.ndarray, np.ndarray]],
    geometry: Geometry,
    n_words: int,
    stages: Stages,
    key: str,
) -> Corpus:
    """Append each image's grids and pixels to two files, unless an earlier run finished them."""
    dtype = np.min_scalar_type(n_words - 1)
    words_path, pixels_path = (stages.path("corpus", key, part) for part in ("words", "pixels"))

    def write() -> Arrays:
        images = 0
        with atomic_write(words_path) as words_file, atomic_write(pixels_path) as pixels_file:
            for words, pixels in encoded:
                words_file.write(words.astype(dtype).tobytes())
                pixels_file.write(pixels.tobytes())
                images += 1
        return {"images": np.array(images)}

    images = int(stages.run("corpus", key, write)["images"])
    return Corpus(
        np.memmap(words_path, dtype, "r").reshape(images, -1, *geometry.shape),
        np.memmap(pixels_path, np.uint8, "r").reshape(images, -1, geometry.height, geometry.width),
    )


def _apply(
    function: Callable[[Source], Result], sources: list[Source]
) -> list[Result | InputError]:
    results: list[Result | InputError] = []
    for source in sources:
        try:
            results.append(function(source))
        except UnusableFile as error:
            results.append(error)
    return results
