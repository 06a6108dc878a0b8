"""The named numeric arrays in a NumPy, MATLAB, OpenCV or JSON file."""

import json
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy import io, sparse

from mrf_recon._utils import limits
from mrf_recon.errors import InputError
from mrf_recon.formats.histograms.names import choose_names

Found = Iterator[tuple[str, Any]]
_MOST_FIELDS = 32  # with more, an object is a table and not a record


def read_text(path: Path) -> str:
    """A text file's contents."""
    limits.check_file(path)
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is compressed, binary or UTF-16; save text as plain UTF-8")
    return text


def read_arrays(path: Path) -> dict[str, Any]:
    """Dense or sparse arrays by name. Nested ones are named like "outer/[2]/inner".

    A record in a list may add its own name, as in "[2]cup.jpg/inner". A null is an empty array.
    """
    limits.check_file(path)
    if path.suffix.lower() not in READERS:
        raise InputError(f"{path}: unknown kind of file; use one of {' '.join(READERS)}")
    try:
        return dict(READERS[path.suffix.lower()](path))
    except InputError:
        raise
    except (
        ValueError, TypeError, KeyError, IndexError, OSError, EOFError, RuntimeError, MemoryError,
        SystemError, OverflowError, zipfile.BadZipFile, zlib.error, cv2.error,
        io.matlab.MatReadError, tokenize.TokenError, SyntaxError,
    ) as error:  # fmt: skip
        cause = str(error.__cause__ or error).strip()
        if "pickle" in cause or "Python objects" in cause:
            cause = "it is not a plain array of numbers, and pickles are never loaded"
        raise InputError(f"{path} is not a readable {path.suffix} file: {cause}") from error


def _numpy(path: Path) -> Found:
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        yield from _walk("", loaded)
        return
    with loaded:
        size = sum(item.file_size for item in loaded.zip.infolist())
        limits.check_memory(f"{path}: reading this file", size, limits.FILE_BYTES)
        if {"format", "shape", "data"} <= set(loaded):
            yield from _walk("", sparse.load_npz(path))
        else:
            yield from _walk("", dict(loaded))


def _matlab(path: Path) -> Found:
    with path.open("rb") as stream:
        if io.matlab.matfile_version(stream)[0] == 2:
            raise InputError(
                f"{path} is a MATLAB v7.3 file; in MATLAB, load it and run save('name.mat', '-v7')"
            )
        dense = sum(
            8.0 * np.prod(shape, dtype=float)
            for _, shape, kind in io.whosmat(stream)
            if kind != "sparse"
        )
        limits.check_memory(f"{path}: reading this file", dense)
        yield from _walk("", io.loadmat(stream, simplify_cells=True))


def _opencv(path: Path) -> Found:
    storage = cv2.FileStorage(
        read_text(path).lstrip(), cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY
    )

    def plain(node: Any) -> Any:
        if node.isMap():
            keys = node.keys()
            if {"dt", "data"} <= set(keys):
                return node.mat()
            return {key: plain(node.getNode(key)) for key in keys}
        if node.isSeq():
            return [plain(node.at(k)) for k in range(node.size())]
        return node.real() if node.isReal() or node.isInt() else ""

    yield from _walk("", plain(storage.root()))


def _json(path: Path) -> Found:
    text = read_text(path)
    if path.suffix.lower() == ".jsonl":
        lines = (line.strip().removesuffix(",") for line in text.split("\n"))
        yield from _walk("", [_json_line(line) for line in lines if line.startswith(("{", "["))])
    else:
        yield from _walk("", json.loads(text))


def _json_line(line: str) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError:
        return None  # one bad row


def _walk(name: str, value: Any) -> Found:
    if value is None or (isinstance(value, list) and not value):
        value = np.empty(0)
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = list(value.ravel())
    if isinstance(value, list) and value:
        value = _from_list(value)
    if isinstance(value, dict) and value.get("type_id") == "opencv-matrix":
        yield name, np.array(value["data"], np.float64).reshape(value["rows"], -1)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _walk(f"{name}/{key}" if name else str(key), item)
    elif sparse.issparse(value):
        if hasattr(value, "check_format"):
            value.check_format(full_check=True)
        yield name, sparse.csr_array(value.reshape(1, -1) if value.ndim == 1 else value)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.ndim:
        yield name, value


def _from_list(items: list[Any]) -> Any:
    """A vector or matrix if the list is one, with NaN for a stray word; otherwise its members."""
    if any(isinstance(item, dict) for item in items) and all(
        isinstance(item, dict | None) for item in items
    ):
        return _records([item or {} for item in items])
    if any(isinstance(item, dict | np.ndarray) or sparse.issparse(item) for item in items):
        return _members(items)
    if any(isinstance(item, list) for item in items):
        rows: list[Any] = [_from_list(item) if isinstance(item, list) else None for item in items]
        even = all(isinstance(row, np.ndarray) and row.shape == np.shape(rows[0]) for row in rows)
        return (
            np.array(rows) if even else _members([None if isinstance(r, str) else r for r in rows])
        )
    vector = np.array([_number(item) for item in items])
    return "" if np.isnan(vector).all() and any(isinstance(i, str) for i in items) else vector


def _members(items: list[Any]) -> dict[str, Any]:
    return {f"[{k}]": item for k, item in enumerate(items)}


def _records(items: list[dict[str, Any]]) -> dict[str, Any]:
    """Records under their names, with a null where one lacks an array that the others have."""
    arrays = {key: None for item in items for key in item if isinstance(item[key], list)}
    arrays = arrays if len(arrays) <= _MOST_FIELDS else {}
    names = choose_names(
        [
            [str(v) for v in item.values() if isinstance(v, str | int)][:_MOST_FIELDS]
            for item in items
        ]
    )
    return {
        f"[{k}]{name.replace('/', '_')}": arrays | item
        for k, (name, item) in enumerate(zip(names, items, strict=True))
    }


def _number(item: Any) -> float:
    try:
        return float(item)
    except (TypeError, ValueError):
        return np.nan


READERS: dict[str, Callable[[Path], Found]] = {
    ".npy": _numpy,
    ".npz": _numpy,
    ".mat": _matlab,
    ".yml": _opencv,
    ".yaml": _opencv,
    ".xml": _opencv,
    ".json": _json,
    ".jsonl": _json,
}
