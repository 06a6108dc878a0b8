"""Files of one histogram or many."""

import io
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mrf_recon._utils.files import PathLike, atomic_write
from mrf_recon._utils.settings import unknown
from mrf_recon.errors import InputError
from mrf_recon.features.pyramid import Levels
from mrf_recon.formats.arrays import READERS, read_arrays, read_text
from mrf_recon.formats.histograms import libsvm
from mrf_recon.formats.histograms.names import choose_names
from mrf_recon.formats.histograms.tables import Record, read_table
from mrf_recon.models.model import ModelLike, as_model

_TEXT_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}
HISTOGRAM_SUFFIXES = frozenset({*READERS, *_TEXT_SEPARATORS, *libsvm.SUFFIXES})


class Entry(NamedTuple):
    """A histogram of a file, as a sparse row; or the error that says why the row is unusable."""

    name: str
    values: Any


def read_histograms(
    path: PathLike,
    model: ModelLike = None,
    *,
    pyramid: Levels = None,
    index_base: int | None = None,
    key: str | None = None,
) -> list[Entry]:
    """The `(name, values)` of each histogram in a file, ready for `reconstruct_many`.

    `index_base` is the first word's index in a libsvm file, and `key` picks an array in a file
    that holds several.
    """
    layout = as_model(model).pyramid(pyramid)
    return _read_entries(path, layout.length, layout.n_words, index_base, key)


def _read_entries(
    path: PathLike, length: int, n_words: int, index_base: int | None, key: str | None
) -> list[Entry]:
    """Every histogram of this length in a file, named by the file and its place there."""
    file = Path(path)
    if index_base not in (None, 0, 1):
        raise InputError(f"the index base is 0 or 1, not {index_base!r}")
    if file.suffix.lower() in READERS:
        arrays = {name: _join_cells(a, length, n_words) for name, a in read_arrays(file).items()}
        records = _array_records(arrays, length, key)
    else:
        text = read_text(file)
        if file.suffix.lower() in libsvm.SUFFIXES or libsvm.looks_like_libsvm(text):
            records = libsvm.read_libsvm(text, length, index_base)
        else:
            records = read_table(text, length)
    try:
        found = [
            (fields, row if isinstance(row, InputError) else _compact(row))
            for fields, row in records
        ]
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if not found:
        raise InputError(f"{path} holds no histogram")
    if len(found) == 1:
        return [Entry(file.stem, found[0][1])]
    names = choose_names([fields for fields, _ in found])
    return [Entry(names[k] or f"{file.stem}_{k:04d}", row) for k, (_, row) in enumerate(found)]


def read_idf(path: PathLike, n_words: int) -> Any:
    """The one vector in a file, or the one called "idf"."""
    named = Path(path).suffix.lower() in READERS and "idf" in read_arrays(Path(path))
    (_, values), *others = _read_entries(path, n_words, n_words, None, "idf" if named else None)
    if isinstance(values, InputError) or others:
        raise InputError(f"{path} must hold one idf vector of length {n_words}")
    return values


def check_histogram_suffix(path: PathLike) -> str:
    """The lower-case suffix of a file that `write_histograms` can write."""
    suffix, valid = Path(path).suffix.lower(), [".npy", ".json", *_TEXT_SEPARATORS]
    if suffix not in valid:
        raise unknown("histogram suffix", suffix, valid)
    return suffix


def write_histograms(histograms: np.ndarray, path: PathLike) -> None:
    """Write (K,) or (N, K) counts as .npy, .json, .csv, .tsv or .txt."""
    suffix, buffer = check_histogram_suffix(path), io.BytesIO()
    if suffix == ".npy":
        np.save(buffer, histograms)
    elif suffix == ".json":
        buffer.write(json.dumps(histograms.tolist()).encode())
    else:
        np.savetxt(buffer, np.atleast_2d(histograms), "%d", _TEXT_SEPARATORS[suffix])
    with atomic_write(path) as stream:
        stream.write(buffer.getvalue())


def _compact(row: Any) -> Any:
    """A sparse copy. SciPy can't hold float16, whose precision the counts' recovery must know."""
    if row.dtype == np.float16:
        return np.array(row)
    return sparse.csr_array(row.reshape(1, -1).astype(row.dtype.newbyteorder("=")))


def _join_cells(array: Any, length: int, n_words: int) -> Any:
    """Pyramids stored with a row for each cell, as one row each."""
    if length > n_words and array.shape[-2:] == (length // n_words, n_words):
        return array.reshape(-1, length)
    return array


def _array_records(arrays: dict[str, Any], length: int, key: str | None) -> Iterator[Record]:
    if key is not None and "" not in arrays:  # a lone array has no name to match
        chosen = {name: a for name, a in arrays.items() if key in (name, *name.split("/"))}
        if not chosen:
            raise unknown("array", key, arrays)
        arrays = chosen
    fitting = {name: a for name, a in arrays.items() if length in a.shape and _is_matrix(a)}
    if not fitting:
        held = [f"{name} {a.shape}".strip() for name, a in arrays.items() if 0 not in a.shape]
        if not held:
            raise InputError(
                f"it holds no readable list of numbers; save each histogram as {length} values "
                "in the words' order"
            )
        raise InputError(
            f"it holds {', '.join(held[:6])}, but the model expects length {length}: "
            "another vocabulary needs its own model, and a spatial pyramid needs --pyramid"
        )
    if all(np.prod(a.shape) == length for a in fitting.values()):
        yield from _vector_records(arrays, set(fitting), length)
        return
    if len(fitting) > 1:
        raise InputError(
            f"several arrays could be histograms ({', '.join(fitting)}); choose with --key"
        )
    (matrix,) = fitting.values()
    if sparse.issparse(matrix):
        matrix = matrix if matrix.shape[1] == length else matrix.T.tocsr()
    else:
        matrix = matrix.squeeze() if matrix.squeeze().shape[1] == length else matrix.squeeze().T
    for k in range(matrix.shape[0]):
        yield (), matrix[k : k + 1]


def _vector_records(arrays: dict[str, Any], fitting: set[str], length: int) -> Iterator[Record]:
    """The fitting vectors, and an error for each other one that seems meant as a histogram."""
    fields = {_field(name) for name in fitting}
    parents = Counter(name.rpartition("/")[0] for name in fitting)
    for name, array in arrays.items():
        size = int(np.prod(array.shape))
        label = name.split("/")[0].partition("]")[2] if name.startswith("[") else name
        # Labels and the like are short; a histogram that went wrong is long, or empty.
        alike = not size or (size == max(array.shape) > length / 2 and size != len(fitting))
        if name in fitting:
            yield [label], array
        elif _field(name) in fields or (alike and parents[name.rpartition("/")[0]] > 1):
            fault = f"has length {size}, but the model expects {length}"
            yield [label], InputError(f"row {name} {fault if size else 'is empty or unreadable'}")


def _is_matrix(array: Any) -> bool:
    return sum(size != 1 for size in array.shape) <= 2


def _field(name: str) -> tuple[str, ...]:
    """A nested name without its list positions."""
    return tuple(part for part in name.split("/") if not part.startswith("["))
