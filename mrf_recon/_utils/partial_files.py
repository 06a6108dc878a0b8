"""A file while it is being written, and what a killed writer leaves of it.

On Linux it has no name until it is complete, so it vanishes with its process. Elsewhere it is a
hidden `.partial` file that its writer keeps locked, and a later write to the folder removes any
that nobody holds.
"""

import os
import stat
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_OWN_DESCRIPTORS = Path("/proc/self/fd")
# Listing a huge folder before each of its files is written would take quadratic time.
_SLOW_SWEEP_SECONDS = 0.005
_swept_slowly: set[Path] = set()


@contextmanager
def replacing(target: Path) -> Iterator[IO[bytes]]:
    """A new file that becomes `target`, with its owner and mode, if the block ends normally."""
    _sweep(target.parent)
    before = target.stat() if target.exists() else None
    mode = 0o600 if before else 0o666
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        unnamed = _open_unnamed(target.parent, mode)
        with unnamed or _open_named(partial, mode) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            if unnamed:
                _give_name(unnamed, partial)
            if sys.platform != "win32":  # renamed while it is still claimed
                _inherit(partial, before)
                partial.replace(target)
        if sys.platform == "win32":
            partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Delete what killed writers have left in a folder."""
    for path in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        with suppress(OSError):  # a live process holds it
            with path.open("rb") as stream:
                _claim(stream, wait=False)
                if sys.platform != "win32":  # removed while no writer can claim it
                    path.unlink()
            path.unlink(missing_ok=True)


def _sweep(folder: Path) -> None:
    if folder in _swept_slowly:
        return
    started = time.thread_time()
    remove_partial_files(folder)
    if time.thread_time() - started > _SLOW_SWEEP_SECONDS:
        _swept_slowly.add(folder)


def _open_unnamed(folder: Path, mode: int) -> IO[bytes] | None:
    """A claimed file without a name, or None where the system has no such thing."""
    if sys.platform != "linux" or not _OWN_DESCRIPTORS.is_dir():
        return None
    try:
        descriptor = os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode)
    except OSError:
        return None
    stream = os.fdopen(descriptor, "wb")
    _claim(stream)
    return stream


def _give_name(stream: IO[bytes], path: Path) -> None:
    # Python follows the link in /proc only if it is also given a descriptor. The source's path is
    # absolute, so any descriptor will do.
    descriptor = stream.fileno()
    os.link(_OWN_DESCRIPTORS / str(descriptor), path, src_dir_fd=descriptor)


def _open_named(path: Path, mode: int) -> IO[bytes]:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    while True:
        stream = os.fdopen(os.open(path, flags, mode), "wb")
        _claim(stream)
        if path.exists():
            return stream
        stream.close()  # another writer's sweep removed it just before it was claimed


def _claim(stream: IO[bytes], wait: bool = True) -> None:
    """Hold a file until it is closed or the process dies. On Windows, opening it does that."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(stream, fcntl.LOCK_EX if wait else fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            if not wait:  # a writer goes on where the file system has no locks
                raise


def _inherit(path: Path, before: os.stat_result | None) -> None:
    if before is not None:
        for owner in ((-1, before.st_gid), (before.st_uid, -1)):
            with suppress(OSError):
                os.chown(path, *owner)
        path.chmod(stat.S_IMODE(before.st_mode))
