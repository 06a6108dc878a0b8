"""The largest inputs accepted. Each is checked before the memory is asked for."""

import errno
from pathlib import Path

from mrf_recon.errors import InputError

GRID_SITES = 4096
VOCABULARY_WORDS = 200_000
IMAGE_PIXELS = 150_000_000
FILE_BYTES = 2 << 30
PROBLEM_BYTES = 4 << 30


def format_bytes(size: float) -> str:
    """A size in MiB or GiB, for messages."""
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def check(what: str, amount: int, limit: int, unit: str, needed_bytes: float) -> None:
    """Refuse `amount` past `limit`, naming the memory it would have taken."""
    if amount > limit:
        raise InputError(
            f"{what} has {amount:,} {unit} and would need {format_bytes(needed_bytes)} of memory; "
            f"the limit is {limit:,} {unit}"
        )


def check_memory(what: str, needed_bytes: float, limit: int = PROBLEM_BYTES) -> None:
    """Refuse something that would take more than `limit` bytes."""
    if needed_bytes > limit:
        raise InputError(
            f"{what} would need {format_bytes(needed_bytes)} of memory; "
            f"the limit is {format_bytes(limit)}"
        )


def refuse_link_loop(path: Path) -> None:
    """Refuse a path that symbolic links lead round in a circle. It need not exist."""
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise InputError(f"{path}: its symbolic links form a loop") from None


def check_file(path: Path) -> None:
    """Refuse a file that is missing or too large to read."""
    refuse_link_loop(path)
    if not path.is_file():
        raise InputError(f"{path}: {'is a folder' if path.is_dir() else 'no such file'}")
    check_memory(f"{path}: reading this file", path.stat().st_size, FILE_BYTES)
