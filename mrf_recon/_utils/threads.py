"""Limit the linear algebra's threads, and leave the process's setting as it was found."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

# NumPy's and SciPy's wheels each rename OpenBLAS's functions in their own way.
_OPENBLAS_SETTERS = [
    f"{prefix}openblas_set_num_threads{suffix}"
    for prefix in ("", "scipy_")
    for suffix in ("", "64_", "_64")
]


class _Library(NamedTuple):
    get_threads: Callable[[], int]
    set_threads: Callable[[int], object]
    process_wide: bool  # if not, the setting may belong to the calling thread alone


_Saved = list[tuple[_Library, int]]  # each library with the setting to give back to it


class _Limit:
    """A process-wide setting is given back by the last thread to leave, whichever that is."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._libraries: list[_Library] = []
        self._holders = 0
        self._process_wide: _Saved = []

    def enter(self) -> _Saved:
        """Set every library to one thread. Returns the settings that this thread must restore."""
        own: _Saved = []
        with self.lock:
            if not self._libraries:
                found = ThreadpoolController().select(user_api="blas").lib_controllers
                self._libraries = [_library(controller) for controller in found]
            self._holders += 1
            for library in self._libraries:
                threads = library.get_threads()
                if threads != 1:
                    saved = self._process_wide if library.process_wide else own
                    saved.append((library, threads))
                    library.set_threads(1)
        return own

    def leave(self, own: _Saved) -> None:
        """Undo one `enter`."""
        with self.lock:
            self._holders -= 1
            if self._holders == 0:
                own = own + self._process_wide
                self._process_wide = []
            for library, threads in reversed(own):
                library.set_threads(threads)


def _library(controller: Any) -> _Library:
    if controller.internal_api == "openblas" and controller.threading_layer == "pthreads":
        # Recent threadpoolctl ignores every thread but the one that set the limit, and that one
        # may be the first to leave. So OpenBLAS is told directly.
        for name in _OPENBLAS_SETTERS:
            if setter := getattr(controller.dynlib, name, None):
                return _Library(controller.get_num_threads, setter, process_wide=True)
    return _Library(controller.get_num_threads, controller.set_num_threads, process_wide=False)


_LIMIT = _Limit()
if hasattr(os, "register_at_fork"):  # a child must not inherit a lock that another thread holds
    os.register_at_fork(
        before=_LIMIT.lock.acquire,
        after_in_parent=_LIMIT.lock.release,
        after_in_child=_LIMIT.lock.release,
    )


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Our matrices are small: more BLAS threads would only spin, and could change the rounding.

    Blocks may nest, and may overlap on any number of threads.
    """
    own = _LIMIT.enter()
    try:
        yield
    finally:
        _LIMIT.leave(own)
