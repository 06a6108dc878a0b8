"""Reconstruct many histograms in parallel, writing each result as it finishes."""

import dataclasses
import hashlib
import logging
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from mrf_recon._utils.files import PathLike
from mrf_recon._utils.parallel import Workers
from mrf_recon.api import VocabularyWarning, check_settings, rebuild
from mrf_recon.errors import InputError
from mrf_recon.features.bag import Bag
from mrf_recon.features.coding import Form
from mrf_recon.features.counts import apportion
from mrf_recon.features.grid import GridFeatures
from mrf_recon.features.opaque import OpaqueFeatures
from mrf_recon.formats import batch_folder
from mrf_recon.formats.batch_folder import UNCHECKED, Key, Record
from mrf_recon.formats.histograms.entries import Entry, compact_row, entries_of
from mrf_recon.inference.registry import SOLVERS, ConfigLike, Solver, read_config
from mrf_recon.inference.solution import Solution
from mrf_recon.models import version1, version2
from mrf_recon.models.drawing import draw_labellings, observe, takes_search
from mrf_recon.models.loading import ModelLike, as_model, is_bundled, load_model
from mrf_recon.models.model import Model
from mrf_recon.models.polarity import INVERTED, look_inverted
from mrf_recon.models.search import Search, Solving
from mrf_recon.models.trust import trust_of
from mrf_recon.result import Arranged, Reconstruction, Trust

log = logging.getLogger("mrf_recon")


@dataclass(frozen=True)
class BatchItem:
    """The outcome for one histogram: a `result`, saved at `path` if asked, or else an `error`.

    `trust` is the result's. It is None if a resumed picture has no record of it.
    """

    name: str
    error: str | None = None
    path: Path | None = None
    resumed: bool = False
    plausible: bool | None = None
    trust: Trust | None = None
    _result: Reconstruction | Callable[[], Reconstruction] | None = field(default=None, repr=False)

    @property
    def result(self) -> Reconstruction:
        """The reconstruction. A saved one is read from its file, with 8-bit pixels and no times."""
        if self._result is None:
            raise InputError(f"{self.name}: {self.error}")
        return self._result() if callable(self._result) else self._result


@dataclass(frozen=True)
class Job:
    """What every row shares, and each worker is sent once. None leaves a choice to the model."""

    model: Model
    config: dict[str, Any] | None
    solver: Solver
    renderer: str | None
    seed: int

    @classmethod
    def of(cls, model: Model, config: ConfigLike, renderer: str | None, seed: int) -> "Job":
        """The checked settings."""
        settings = read_config(config)
        check_settings(model, settings, renderer, seed)
        renderer = renderer and model.renderer_name(renderer)
        solver = SOLVERS[settings["solver"]]
        return cls(model, None if config is None else settings, solver, renderer, seed)

    def register_solver(self) -> None:
        """Make the solver known in a worker, which has not seen the caller's registrations."""
        if self.config is not None:
            SOLVERS[self.config["solver"]] = self.solver

    def run(self, values: ArrayLike | Bag) -> Reconstruction:
        """The reconstruction of one vector or bag."""
        self.register_solver()
        return rebuild(self.model, values, Solving(self.config, self.seed), self.renderer)

    def checked(self, values: ArrayLike) -> tuple[np.ndarray, bool]:
        """What the result depends on, however it was stored; and whether it takes a search."""
        features = self.model.features
        if isinstance(features, OpaqueFeatures):
            return features.vector(values), False
        bag = features.bags(values)[0]
        named = self.config is not None or self.renderer is not None
        return bag.counts, named or takes_search(self.model, bag)

    @cached_property
    def identity(self) -> str:
        """A hash of the model and the settings."""
        settings = self.config, self.renderer, int(self.seed)
        features = self.model.features
        # Plain counts on a model's own grid never go to the network, so there the defaults are
        # the same as naming their solver and renderer.
        if isinstance(features, GridFeatures) and features.coding.weighting is None:
            settings = self._named_settings
        return _digest((self.model.digest(), *settings))

    @property
    def _named_settings(self) -> tuple[dict[str, Any], str | None, int]:
        renderer = self.model.renderer_name(self.renderer) if self.model.renderers else None
        return read_config(self.config), renderer, int(self.seed)

    def earlier_keys(self, version: int, counts: np.ndarray, key: Key) -> list[str]:
        """The keys that a folder of an earlier format version may have given a row."""
        if version == 2:
            start = str(key).split()[0]
        else:
            if counts.dtype.kind == "f" and counts.ndim == 2:  # version 1 rounded soft assignments
                counts = np.stack([apportion(row, round(row.sum())) for row in counts])
            start = hashlib.sha256(counts.tobytes()).hexdigest()
        return [f"{start} {identity}" for identity in self._earlier_identities[version]]

    @cached_property
    def _earlier_identities(self) -> dict[int, list[str]]:
        model, settings = self.model, self._named_settings
        in_version_1, in_version_2 = version1.digests(vars(model)), model.former_digests
        if is_bundled(model):  # it stands in for the models that were bundled before it
            in_version_1 = [version2.BUNDLED_DIGESTS[1]]
            in_version_2 = (version2.BUNDLED_DIGESTS[2],) if model is load_model() else ()
        levels = model.word_features.coding.pyramid.levels if in_version_1 else ()
        sides = tuple(rows for rows, _ in levels)
        return {
            1: [_digest((digest, *settings, sides)) for digest in in_version_1] or [""],
            2: [_digest((digest, *settings)) for digest in in_version_2] or [UNCHECKED],
        }

    def saved(self, item: BatchItem, values: ArrayLike, key: Key, record: Record) -> BatchItem:
        """The item of a picture on disk."""
        trust = Trust(*record["trust"]) if "trust" in record else None
        plausible = trust.plausible if trust else None if record.get("plausible", True) else False
        load = partial(self._load, Path(item.path or ""), values, key, record, trust)
        return dataclasses.replace(item, plausible=plausible, trust=trust, _result=load)

    def _load(
        self, path: Path, values: ArrayLike, key: Key, record: Record, trust: Trust | None
    ) -> Reconstruction:
        if "key" not in record:
            return self.run(values)
        image, arranged = batch_folder.read(path, key, record)
        if trust is None:  # format version 1 kept the words, from which it follows
            assert arranged is not None and arranged.words is not None and arranged.solution
            model = self.model
            bag = Bag.of_grid(arranged.words, model.n_words, model.word_features.layout())
            observation, found = observe(model, bag), Search(model.problem(bag), arranged.solution)
            drawing = draw_labellings(model, observation, [found], self.renderer)
            trust = trust_of(model, observation, drawing)
        return Reconstruction(image, trust, arranged or _Redrawn(self, values))


@dataclass(frozen=True, eq=False)
class _Redrawn:
    """The words of a picture that took no search. Drawing it again is quicker than keeping them."""

    job: Job
    values: ArrayLike

    @cached_property
    def _result(self) -> Reconstruction:
        return self.job.run(self.values)

    @property
    def words(self) -> np.ndarray | None:
        return self._result.words

    @property
    def solution(self) -> Solution | None:
        return self._result.solution


def reconstruct_many(
    hists: Iterable[ArrayLike | Entry] | Mapping[str, ArrayLike],
    output: PathLike | None = None,
    *,
    model: ModelLike = None,
    config: ConfigLike = None,
    renderer: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    n_jobs: int = -1,
    scheduler: str | None = None,
    progress: bool = True,
    **form: Unpack[Form],
) -> list[BatchItem]:
    """`reconstruct` for each histogram, in order. A bad one gets an `error`, and the rest go on.

    Parameters
    ----------
    hists : an (N, K) array, sparse matrix or DataFrame, any iterable of histograms, or a mapping
        from names.
    output : a folder for `<name>.png`. A picture already there for the same histogram, model and
        settings is kept, so a killed run resumes. Any other file of that name is left alone, and
        its row gets an error.
    overwrite : replace a picture of the same histogram that was drawn with other settings.
    n_jobs, scheduler : local processes (−1: every core), or the address of a Dask scheduler.

    The other parameters are those of `reconstruct`, and each result equals its.

    >>> for item in mrf_recon.reconstruct_many(hists, "pictures/"):
    ...     print(item.name, item.error or item.trust)
    """
    job = Job.of(as_model(model).with_form(**form), config, renderer, seed)
    workers, folder = Workers(n_jobs, scheduler), None if output is None else Path(output)
    entries = entries_of(hists)
    if folder is not None:
        batch_folder.prepare(folder)
    elif overwrite:
        raise InputError("overwrite needs an output folder")

    items: list[BatchItem] = []
    pending: dict[int, tuple[ArrayLike, Key]] = {}
    taken: set[str] = set()
    searching = False
    earlier = batch_folder.old_pictures(folder) if folder else {}
    unmasked = unchecked = 0
    for row, (wanted, given) in enumerate(entries):
        name = batch_folder.file_name(wanted or f"{row:04d}", row, taken)
        item = BatchItem(name, path=folder and folder / f"{name}.png")
        try:
            (counts, slow), values = job.checked(given), compact_row(given)
            key = Key(hashlib.sha512(counts.tobytes()).digest(), job.identity if folder else "")
            earlier_keys = partial(job.earlier_keys, counts=counts, key=key)
            if earlier and (same := earlier.get(earlier_keys(1)[0].split()[0])):
                own = next((path for path in same if path == item.path), same[0])
                same.remove(own)
                item = BatchItem(own.stem, path=own)
            record = None
            if item.path is not None:
                record = batch_folder.find(item.path, key, earlier_keys, overwrite)
            if record is None:
                pending[row], searching = (values, key), searching or slow
            else:
                item = job.saved(dataclasses.replace(item, resumed=True), values, key, record)
                unmasked += "words" in record
                unchecked += record.get("unchecked", False)
        except InputError as error:
            item = BatchItem(name, str(error))
        items.append(item)
    if unmasked:
        message = (
            "%d pictures from release 0.1 hold their exact words; --overwrite redraws them without"
        )
        log.warning(message, unmasked)
    if unchecked:
        message = (
            "%d pictures from release 0.2 are kept as they were drawn, perhaps with another model "
            "or other settings, which can't be checked; --overwrite redraws them"
        )
        log.warning(message, unchecked)

    if look_inverted(job.model, [values for values, _ in pending.values()]):
        warnings.warn(INVERTED, VocabularyWarning, stacklevel=2)

    tasks = ((row, values) for row, (values, _) in pending.items())
    if not searching:
        load_model()  # for its calibration; or else each thread would load a copy at once
    # The network spends its time in NumPy, where threads run side by side and share one model.
    results = workers.map(_work, (job, searching), tasks, ordered=False, threads=not searching)
    done = len(items) - len(pending)
    with tqdm(
        desc="reconstructing", total=len(items), initial=done, unit="image", disable=not progress
    ) as bar:
        for row, drawn in results:
            item, (values, key) = items[row], pending[row]
            if isinstance(drawn, InputError):
                items[row] = BatchItem(item.name, str(drawn))
            elif item.path is None:
                image, trust, arranged = drawn
                result = Reconstruction(image, trust, arranged or _Redrawn(job, values))
                items[row] = BatchItem(
                    item.name, plausible=trust.plausible, trust=trust, _result=result
                )
            else:
                items[row] = job.saved(
                    item, values, key, batch_folder.write(item.path, key, *drawn)
                )
            bar.update()
    return items


def _work(
    shared: tuple[Job, bool], task: tuple[int, ArrayLike]
) -> tuple[int, tuple[np.ndarray, Trust, Arranged | None] | InputError]:
    """A row's picture and trust, and its words too if finding them again would take a search."""
    (job, searching), (row, values) = shared, task
    try:
        result = job.run(values)
    except InputError as error:
        return row, error
    arranged = Arranged(result.words, result.solution) if searching else None
    return row, (result.image, result.trust, arranged)


def _digest(described: tuple[object, ...]) -> str:
    return hashlib.sha256(repr(described).encode()).hexdigest()
