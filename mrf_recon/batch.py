"""Reconstruct many histograms in parallel, writing each result as it finishes."""

import dataclasses
import hashlib
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin
from scipy import sparse
from tqdm import tqdm

from mrf_recon._utils.files import PathLike, atomic_write, check_output, remove_partial_files
from mrf_recon._utils.parallel import Workers
from mrf_recon._utils.validation import check_seed
from mrf_recon.api import rebuild
from mrf_recon.errors import InputError
from mrf_recon.features.bag import Bag
from mrf_recon.features.counts import check_weighting
from mrf_recon.features.images import to_pillow
from mrf_recon.features.pyramid import Levels, Pyramid
from mrf_recon.formats.histograms.read import Entry
from mrf_recon.inference.registry import SOLVERS, ConfigLike, Solver, read_config
from mrf_recon.inference.solution import Solution, TracePoint
from mrf_recon.models.model import Model, ModelLike, as_model
from mrf_recon.result import Reconstruction

_NOTE = "mrf_recon"  # the PNG text chunk that describes a result


@dataclass(frozen=True)
class BatchItem:
    """The outcome for one histogram: a `result`, saved at `path` if asked, or else an `error`."""

    name: str
    error: str | None = None
    path: Path | None = None
    resumed: bool = False
    plausible: bool = True
    _result: Reconstruction | None = field(default=None, repr=False)

    @property
    def result(self) -> Reconstruction:
        """The reconstruction. A saved one is read from its file, with 8-bit pixels and no times."""
        if self.error is not None:
            raise InputError(f"{self.name}: {self.error}")
        return self._result or _read_result(Path(self.path or ""))


@dataclass(frozen=True)
class _Job:
    """What every row shares, and each worker is sent once."""

    model: Model
    layout: Pyramid
    config: dict[str, Any]
    solver: Solver
    renderer: str
    seed: int


def reconstruct_many(
    hists: Any,
    output: PathLike | None = None,
    *,
    model: ModelLike = None,
    config: ConfigLike = None,
    renderer: str | None = None,
    seed: int = 0,
    pyramid: Levels = None,
    weighting: str | None = None,
    idf: Any = None,
    n_jobs: int = -1,
    scheduler: str | None = None,
    progress: bool = True,
) -> list[BatchItem]:
    """`reconstruct` for each histogram, in order. A bad one gets an `error`, and the rest go on.

    Parameters
    ----------
    hists : an (N, K) array or sparse matrix, any iterable of histograms, or a mapping from names.
    output : a folder for `<name>.png`. A picture already there for the same histogram, model and
        settings is kept, so a killed run resumes. Other settings replace it. Any other file of
        that name is left alone, and its row gets an error.
    n_jobs, scheduler : local processes (−1: every core), or the address of a Dask scheduler.

    The other parameters are those of `reconstruct`, and each result equals its.
    """
    model, settings, workers = as_model(model), read_config(config), Workers(n_jobs, scheduler)
    check_seed(seed)
    check_weighting(weighting, idf, model.n_words)
    layout, solver = model.pyramid(pyramid), SOLVERS[settings["solver"]]
    job = _Job(model, layout, settings, solver, model.renderer_name(renderer), seed)
    entries, folder = _entries(hists), None if output is None else Path(output)
    identity = ""
    if folder is not None:
        check_output(folder / "result.png")
        remove_partial_files(folder)
        described = repr((model.digest(), settings, job.renderer, int(seed), layout.levels))
        identity = hashlib.sha256(described.encode()).hexdigest()

    items: list[BatchItem] = []
    pending: list[tuple[int, sparse.csr_array, str]] = []
    for name, values in entries:
        item = BatchItem(name, path=folder and folder / f"{name}.png")
        try:
            counts = layout.counts(values, weighting, idf)
            key = f"{hashlib.sha256(counts.tobytes()).hexdigest()} {identity}"
            note = _existing_note(item.path)
            if note.get("key", key).split()[0] != key.split()[0]:
                raise InputError(
                    f"{item.path} is another histogram's picture, so it was left alone"
                )
            if note.get("key") == key:
                item = dataclasses.replace(item, resumed=True, plausible=note["plausible"])
            else:
                pending.append((len(items), sparse.csr_array(counts), key))
        except InputError as error:
            item = BatchItem(name, str(error))
        items.append(item)

    with tqdm(
        desc="reconstructing",
        total=len(items),
        initial=len(items) - len(pending),
        unit="image",
        disable=not progress,
    ) as bar:
        for index, key, result in workers.map(_work, job, pending, ordered=False):
            items[index] = _finish(items[index], key, result)
            bar.update()
    return items


def _work(
    job: _Job, task: tuple[int, sparse.csr_array, str]
) -> tuple[int, str, Reconstruction | InputError]:
    index, counts, key = task
    SOLVERS[job.config["solver"]] = job.solver  # a worker has not seen the caller's registrations
    try:
        return (
            index,
            key,
            rebuild(
                job.model,
                Bag(counts.toarray(), job.model.geometry, job.layout.finest),
                job.renderer,
                config=job.config,
                seed=job.seed,
            ),
        )
    except InputError as error:
        return index, key, error


def _finish(item: BatchItem, key: str, result: Reconstruction | InputError) -> BatchItem:
    if isinstance(result, InputError):
        return BatchItem(item.name, str(result))
    if item.path is None:
        return dataclasses.replace(item, plausible=result.plausible, _result=result)
    solution = result.solution
    note = {
        "key": key,
        "words": result.words.tolist(),
        "labels": solution.labels.tolist(),
        "energy": solution.energy,
        "lower_bound": solution.lower_bound,
        "status": solution.status,
        "plausible": result.plausible,
    }
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text(_NOTE, json.dumps(note), zip=True)
    with atomic_write(item.path) as stream:
        to_pillow(result.image).save(stream, "PNG", pnginfo=chunks)
    return dataclasses.replace(item, plausible=result.plausible)


def _existing_note(path: Path | None) -> dict[str, Any]:
    if path is None or not path.exists():
        return {}
    try:
        with Image.open(path) as picture:
            return dict(json.loads(picture.info[_NOTE]))
    except (OSError, KeyError, ValueError):
        raise InputError(f"{path} exists and is not a batch result, so it was left alone") from None


def _read_result(path: Path) -> Reconstruction:
    note = _existing_note(path)
    with Image.open(io.BytesIO(path.read_bytes())) as picture:
        image = np.asarray(picture) / 255
    end = TracePoint(np.nan, note["energy"], note["lower_bound"])
    solution = Solution(
        np.array(note["labels"]), end.energy, end.lower_bound, note["status"], [end]
    )
    return Reconstruction(image, np.array(note["words"]), solution, note["plausible"])


def _entries(hists: Any) -> Iterator[Entry]:
    """Each histogram with a name that is a safe, distinct file name."""
    if sparse.issparse(hists) and hists.ndim == 2:
        matrix = sparse.csr_array(hists)
        hists = (matrix[k : k + 1] for k in range(matrix.shape[0]))
    elif hasattr(hists, "to_numpy"):
        hists = hists.to_numpy()
    one_row = isinstance(hists, np.ndarray | list | tuple) and len(hists) and np.isscalar(hists[0])
    if one_row or isinstance(hists, str | Path) or not isinstance(hists, Iterable):
        raise InputError(
            "reconstruct_many takes several histograms, one a row; for one, use reconstruct"
        )
    if isinstance(hists, Mapping):
        named: Iterable[tuple[Any, Any]] = hists.items()
    else:
        named = (
            row if isinstance(row, Entry) else (f"{k:04d}", row) for k, row in enumerate(hists)
        )
    return _with_file_names(named)


def _with_file_names(named: Iterable[tuple[Any, Any]]) -> Iterator[Entry]:
    taken: set[str] = set()
    for row, (wanted, values) in enumerate(named):
        name = re.sub(r"[^\w.+ -]", "_", str(wanted)).encode()[:200].decode(errors="ignore").strip(
            ". -"
        ) or str(row)
        while name.casefold() in taken:
            name = f"{name}_{row}"
        taken.add(name.casefold())
        yield Entry(name, values)
