"""Finished training stages, kept on disk so that an interrupted run resumes."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mrf_recon._utils.outputs import atomic_write
from mrf_recon._utils.parallel import Workers
from mrf_recon._utils.partial_files import remove_partial_files

Arrays = dict[str, np.ndarray]
log = logging.getLogger("mrf_recon")


def fingerprint(*inputs: object) -> str:
    """A short digest of arrays and of anything else with a stable `repr`."""
    digest = hashlib.sha256()
    for item in inputs:
        data = item.tobytes() if isinstance(item, np.ndarray) else ascii(item).encode()
        digest.update(hashlib.sha256(data).digest())
    return digest.hexdigest()[:16]


class Stages:
    """A folder of results, each named after everything that it was computed from."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        remove_partial_files(folder)

    def path(self, name: str, key: str, suffix: str = "npz") -> Path:
        """Where a stage's file lives."""
        return self.folder / f"stage-{name}-{key}.{suffix}"

    def find(self, name: str, key: str) -> Arrays | None:
        """The stored result for `key`, if there is one."""
        if not (path := self.path(name, key)).exists():
            return None
        with np.load(path, allow_pickle=False) as stored:
            return dict(stored)

    def keep(self, name: str, key: str, arrays: Arrays) -> None:
        """Store a result."""
        with atomic_write(self.path(name, key)) as stream:
            np.savez(stream, allow_pickle=False, **arrays)

    def run(self, name: str, key: str, compute: Callable[[], Arrays]) -> Arrays:
        """The stored result for `key`, computed first if there is none."""
        if (arrays := self.find(name, key)) is not None:
            log.info("%s: resumed from %s", name, self.folder)
            return arrays
        arrays = compute()
        self.keep(name, key, arrays)
        return arrays

    def clear(self) -> None:
        """Delete the stage files, and the folder if nothing else is in it."""
        for path in self.folder.glob(f"stage-*-{'[0-9a-f]' * 16}.*"):
            path.unlink()
        with suppress(OSError):
            self.folder.rmdir()


class Resources(NamedTuple):
    """Where a training run works and keeps its results. None of it changes what is learned."""

    stages: Stages
    workers: Workers
    device: str | None
    quiet: bool
