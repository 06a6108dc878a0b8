"""Named rows, from a file or from whatever holds several histograms in memory."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mrf_recon.errors import InputError
from mrf_recon.formats.histograms.names import Record, choose_names, word_places


class Entry(NamedTuple):
    """A histogram of a file, as a sparse row; or the error that says why the row is unusable."""

    name: str
    values: Any


def entries_of(hists: Any) -> Iterator[Entry]:
    """The rows of a matrix, DataFrame, mapping or iterable, with their names or ""."""
    if hasattr(hists, "iloc"):
        return iter(named_entries(records_of(hists)))
    return (Entry("".join(fields), values) for fields, values in records_of(hists))


def records_of(hists: Any) -> Iterable[Record]:
    """The same rows, each with every field that might name it."""
    if hasattr(hists, "iloc") and hists.ndim == 2:
        return _frame_records(hists)
    if isinstance(hists, Mapping) or (hasattr(hists, "iloc") and hists.dtype == object):
        return (([str(name)], values) for name, values in hists.items())
    if sparse.issparse(hists) and hists.ndim == 2:
        matrix = sparse.csr_array(hists)
        return (((), matrix[k : k + 1]) for k in range(matrix.shape[0]))
    hists = hists.to_numpy() if hasattr(hists, "to_numpy") else hists
    one_row = isinstance(hists, np.ndarray | list | tuple) and len(hists) and np.isscalar(hists[0])
    if one_row or isinstance(hists, str | Path) or not isinstance(hists, Iterable):
        raise InputError("this takes several histograms, one a row; for one, use reconstruct")
    return (
        ([str(row[0])], row[1])
        if isinstance(row, tuple) and len(row) == 2 and isinstance(row[0], str | Path)
        else ((), row)
        for row in hists
    )


def dense_rows(rows: Iterable[Any]) -> np.ndarray:
    """The values of entries as one matrix."""
    return np.vstack([row.toarray() if sparse.issparse(row) else row for row in rows])


def _frame_records(frame: Any) -> Iterator[Record]:
    """A pandas DataFrame's rows, with its index and its columns of text."""
    numeric = [k for k, dtype in enumerate(frame.dtypes) if dtype.kind in "biuf"]
    numbered = word_places(list(map(str, frame.columns)), max(2, len(numeric) // 2 + 1))
    places = numbered or numeric
    others = frame.iloc[:, sorted(set(range(frame.shape[1])) - set(places))]
    try:
        values = frame.iloc[:, places].to_numpy(np.float64, na_value=np.nan)
    except ValueError as error:
        raise InputError(f"the DataFrame holds a value that is not a number: {error}") from error
    fields = ([str(cell) for cell in row] for row in others.itertuples())
    return zip(fields, values, strict=True)


def named_entries(records: Iterable[Record]) -> list[Entry]:
    """Each row under the field that names it, or ""."""
    found = [(fields, compact_row(row)) for fields, row in records]
    names = choose_names([fields for fields, _ in found])
    return [Entry(name, row) for name, (_, row) in zip(names, found, strict=True)]


def compact_row(row: Any) -> Any:
    """A sparse copy. SciPy can't hold float16, whose precision the counts' recovery must know."""
    if isinstance(row, InputError):
        return row
    row = (row if sparse.issparse(row) else np.asarray(row)).reshape(1, -1)
    if row.dtype == np.float16:
        return np.array(row)
    return sparse.csr_array(row.astype(row.dtype.newbyteorder("=")))
