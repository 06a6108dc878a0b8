"""Atomic writes, and the TOML presets that ship with the package."""

import os
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from mrf_recon import limits
from mrf_recon.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Open a binary file that takes the name `path` only once it is complete."""
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"{path} is a folder; give a file name")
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


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_write(path) as stream:
        stream.write(text.encode(errors="replace"))


def presets(kind: str) -> dict[str, Path]:
    """The shipped TOML files of one kind, "inference" or "models", by name."""
    package = Path(__file__).parent
    root = package / "presets" if (package / "presets").is_dir() else package.parent
    return {path.stem: path for path in sorted((root / kind).glob("*.toml"))}


def read_toml(path: PathLike) -> dict[str, Any]:
    """Parse a TOML file."""
    limits.check_file(Path(path))
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}") from error
