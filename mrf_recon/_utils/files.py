"""Folder listings, and the TOML presets that ship with the package."""

import os
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from mrf_recon._utils import limits
from mrf_recon.errors import InputError

PathLike = str | os.PathLike[str]


def find_files(folder: PathLike, suffixes: Collection[str], what: str) -> list[Path]:
    """The files below `folder` with these suffixes in any case, sorted, less hidden ones."""
    root = Path(folder)
    limits.refuse_link_loop(root)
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
