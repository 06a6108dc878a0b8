"""Spread jobs over this machine's cores or over a Dask cluster, through joblib."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypeVar

import joblib

from mrf_recon.errors import InputError, import_extra

T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    """Where jobs run: `n_jobs` local processes (−1: every core), or a Dask scheduler's workers."""

    n_jobs: int = -1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.n_jobs == 0:
            raise InputError("the number of jobs can't be 0; use -1 for every core")

    def map(
        self, function: Callable[[Any, Any], T], shared: Any, items: Iterable[Any], ordered: bool
    ) -> Iterator[T]:
        """Yield `function(shared, item)` for each item. A cluster gets `shared` once a worker."""
        with ExitStack() as stack:
            if self.scheduler is not None:
                distributed = import_extra("distributed", "cluster")
                try:
                    client = stack.enter_context(distributed.Client(self.scheduler, timeout=10))
                except (OSError, ValueError) as error:
                    raise InputError(f"no Dask scheduler at {self.scheduler}: {error}") from error
                stack.enter_context(joblib.parallel_config("dask", client=client, scatter=[shared]))
            parallel = joblib.Parallel(
                self.n_jobs,
                batch_size=1,
                return_as="generator" if ordered else "generator_unordered",
            )
            yield from parallel(joblib.delayed(function)(shared, item) for item in items)
