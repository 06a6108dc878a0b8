"""Files and tables of one histogram or many."""

from pathlib import Path
from typing import Unpack

import numpy as np

from mrf_recon._utils.files import PathLike
from mrf_recon.errors import InputError
from mrf_recon.features.coding import Form
from mrf_recon.features.opaque import OpaqueFeatures
from mrf_recon.formats.arrays import READERS, read_tree
from mrf_recon.formats.files import FOREIGN_SUFFIXES, read_text, suffix_of, unpacked_name
from mrf_recon.formats.histograms import libsvm, trees
from mrf_recon.formats.histograms.entries import Entry, dense_rows, named_entries
from mrf_recon.formats.histograms.names import word_places
from mrf_recon.formats.histograms.tables import table_records
from mrf_recon.models.loading import ModelLike, as_model

HISTOGRAM_SUFFIXES = frozenset(
    {*READERS, ".csv", ".tsv", ".txt", *libsvm.SUFFIXES, *FOREIGN_SUFFIXES}
)


def read_histograms(
    path: PathLike,
    model: ModelLike = None,
    *,
    index_base: int | None = None,
    key: str | None = None,
    **form: Unpack[Form],
) -> list[Entry]:
    """The `(name, values)` of each histogram in a file, ready for `reconstruct_many`.

    `index_base` is the first word's index in a libsvm file, and `key` picks an array in a file
    that holds several. `form`, as in `reconstruct`, gives the length to look for.

    >>> mrf_recon.reconstruct_many(mrf_recon.read_histograms("features.mat"), "pictures/")
    """
    features = as_model(model).with_form(**form).features
    cells = 1 if isinstance(features, OpaqueFeatures) else features.coding.pyramid.cells
    entries = read_vectors(Path(path), features.length, cells, index_base, key)
    stem = unpacked_name(Path(path)).stem
    if len(entries) == 1:
        return [Entry(stem, entries[0].values)]
    return [Entry(name or f"{stem}_{k:04d}", values) for k, (name, values) in enumerate(entries)]


def read_vectors(
    path: Path,
    length: int | None,
    cells: int = 1,
    index_base: int | None = None,
    key: str | None = None,
    rows: int | None = None,
) -> list[Entry]:
    """Each vector under the file's own name for it, or "".

    Without `length`, the file's usual one; `rows`, the likely number, tells a matrix's sides apart.
    """
    suffix = suffix_of(path)
    content = read_tree(path) if suffix in READERS else read_text(path)
    is_libsvm = suffix in libsvm.SUFFIXES or (
        suffix not in READERS and libsvm.looks_like_libsvm(content)
    )
    try:
        if index_base is not None and not (is_libsvm and index_base in (0, 1)):
            raise InputError(
                f"an index base is 0 or 1, and applies only to libsvm files, not {index_base!r} "
                "here"
            )
        if key is not None and suffix not in READERS:
            raise InputError(f"a text file has no named arrays, so key {key!r} can't apply")
        if suffix in READERS:
            records = trees.tree_records(content, length, cells, key, rows)
        elif is_libsvm:
            records = libsvm.libsvm_records(content, length, index_base)
        else:
            records = table_records(content, length)
        entries = named_entries(records)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if not entries:
        raise InputError(f"{path} holds no histogram")
    return entries


def read_vector(path: PathLike, name: str) -> np.ndarray:
    """The one vector in a file, or the one called `name` or so: an idf, a mean or a scale."""
    file = Path(path)
    if suffix_of(file) in READERS:
        tree = read_tree(file)
        keys = (
            [key for key in tree if key.lower().strip("_") == name]
            if isinstance(tree, dict)
            else []
        )
        rows = [values for _, values in read_vectors(file, None, key=next(iter(keys), None))]
    else:
        rows = [values for _, values in read_vectors(file, None)]
    if faults := [row for row in rows if isinstance(row, InputError)]:
        raise InputError(f"{path}: {faults[0]}")
    matrix = dense_rows(rows)
    if matrix.shape[1] == 2 and word_places([f"{value:g}" for value in matrix[:, 0]], len(matrix)):
        matrix = matrix[np.argsort(matrix[:, 0]), 1:]  # a word and its value on each line
    if min(matrix.shape) > 1:
        raise InputError(f"{path} must hold one vector, the {name}, not {len(matrix)}")
    return matrix.ravel()
