"""Atomic writes, folder listings, and the TOML presets that ship with the package."""

import os
import tomllib
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from mrf_recon._utils import limits
from mrf_recon.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Open a binary file that takes the name `path` only once it is complete."""
    check_output(path)
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Delete what `atomic_write` left in a folder when its process was killed."""
    for path in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        path.unlink(missing_ok=True)


def check_output(path: PathLike, *inputs: PathLike | None) -> None:
    """Refuse, before any long work, an output that can't be written or that is also an input."""
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"{path} is a folder; give a file name")
    if any(source is not None and Path(source).resolve() == target for source in inputs):
        raise InputError(f"{path} is also an input; give the output another name")
    folder = next(parent for parent in target.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"can't write {path}: {folder} is not a writable folder")


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_write(path) as stream:
        stream.write(text.encode(errors="replace"))


def find_files(folder: PathLike, suffixes: Collection[str], what: str) -> list[Path]:
    """The files below `folder` with these suffixes in any case, sorted, less hidden ones."""
    root = Path(folder)
    if not root.is_dir():
        raise InputError(f"{folder}: no such folder")
    paths: list[Path] = []
    for parent, folders, names in os.walk(root, followlinks=True):
        here = Path(parent)
        if any(here.samefile(root / above) for above in here.relative_to(root).parents):
            folders.clear()  # a link back to a folder above
            continue
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths += [here / name for name in names if not name.startswith(".")]
    paths = sorted(path for path in paths if path.suffix.lower() in suffixes)
    if not paths:
        raise InputError(f"{folder} holds no {what} ({' '.join(sorted(suffixes))})")
    return paths


def presets(kind: str) -> dict[str, Path]:
    """The shipped TOML files of one kind, "inference" or "models", by name."""
    package = Path(__file__).parent.parent
    root = package / "presets" if (package / "presets").is_dir() else package.parent
    return {path.stem: path for path in sorted((root / kind).glob("*.toml"))}


def read_toml(path: PathLike) -> dict[str, Any]:
    """Parse a TOML file."""
    limits.check_file(Path(path))
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}") from error
