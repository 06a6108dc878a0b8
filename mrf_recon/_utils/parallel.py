"""Spread jobs over this machine's cores, or over a Dask cluster."""

import itertools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, TypeVar

import joblib

from mrf_recon.errors import InputError, import_extra

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")
_PATIENCE = 10  # seconds to wait for a scheduler, and for its first worker


@dataclass(frozen=True)
class Workers:
    """Where jobs run: `n_jobs` local processes (−1: every core), or a Dask scheduler's workers."""

    n_jobs: int = -1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.n_jobs == 0:
            raise InputError("the number of jobs can't be 0; use -1 for every core")
        if self.scheduler is not None and self.n_jobs != -1:
            raise InputError(
                "the number of jobs is for this machine; a cluster uses all its workers"
            )

    def map(
        self,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Iterable[Item],
        ordered: bool,
        threads: bool = False,
    ) -> Generator[Result, None, None]:
        """Yield `function(shared, item)` for each item. A cluster gets `shared` once a worker.

        With `threads`, this machine's jobs run on threads instead of in processes.
        """
        if self.scheduler is not None:
            yield from self._on_cluster(function, shared, iter(items), ordered)
            return
        if threads:
            backend = joblib.parallel_config("threading")
        else:
            backend = joblib.parallel_config("loky", initializer=_die_with, initargs=(os.getpid(),))
        with backend:
            returned = "generator" if ordered else "generator_unordered"
            parallel = joblib.Parallel(self.n_jobs, batch_size=1, return_as=returned)
        yield from parallel(joblib.delayed(function)(shared, item) for item in items)

    def _on_cluster(
        self,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Iterator[Item],
        ordered: bool,
    ) -> Iterator[Result]:
        distributed = import_extra("distributed", "cluster")
        try:
            client = distributed.Client(self.scheduler, timeout=_PATIENCE)
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler at {self.scheduler}: {error}") from error
        with client:
            try:
                threads = _check_workers(client)
                # Wrapped, or Dask would take a tuple or a dictionary apart.
                (sent,) = client.scatter([_Parcel(shared)], broadcast=True, hash=False)
                jobs = (
                    client.submit(_unwrapped, function, sent, _Parcel(item), pure=False)
                    for item in items
                )
                running = deque(itertools.islice(jobs, 2 * threads + 1))
                while running:
                    if not ordered:
                        done = distributed.wait(list(running), return_when="FIRST_COMPLETED").done
                        running.rotate(-running.index(next(iter(done))))
                    result = running.popleft().result()
                    running.extend(itertools.islice(jobs, 1))
                    yield result
            except (distributed.KilledWorker, CancelledError, OSError) as error:
                raise InputError(
                    f"the cluster lost its workers or its scheduler ({type(error).__name__}); "
                    "finished work is kept, so run the same command again"
                ) from error


@dataclass(frozen=True)
class _Parcel:
    content: Any


def _unwrapped(function: Callable[[Any, Any], Result], shared: _Parcel, item: _Parcel) -> Result:
    return function(shared.content, item.content)


def _check_workers(client: Any) -> int:
    """The number of threads, once every worker is known to have this release."""
    try:
        client.wait_for_workers(1, timeout=_PATIENCE)
    except TimeoutError:
        raise InputError(
            "the Dask scheduler has no workers; start some with 'dask worker'"
        ) from None
    ours = version("mrf_recon")
    # A function of ours could not even be sent to a worker that lacks the package.
    asked = client.run(eval, "__import__('mrf_recon').__version__", {}, on_error="return")
    for address, theirs in asked.items():
        if theirs != ours:
            found = (
                f"has mrf_recon {theirs}"
                if isinstance(theirs, str)
                else "can't import this mrf_recon"
            )
            raise InputError(f"the Dask worker at {address} {found}; install version {ours} there")
    return sum(client.nthreads().values())


def _die_with(parent: int) -> None:
    """End this worker once its parent has gone, even by a signal that it could not catch."""
    import psutil

    def watch() -> None:
        with suppress(psutil.Error):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
