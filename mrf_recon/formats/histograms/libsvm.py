"""Histograms in libsvm's sparse text format: `label index:value ...`."""

import re
from collections.abc import Iterator

import numpy as np

from mrf_recon.errors import InputError
from mrf_recon.formats.histograms.tables import Record

SUFFIXES = (".libsvm", ".svm", ".svmlight")
_ENTRY = re.compile(r"(\d{1,12}):([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
_LINE = re.compile(
    r"^[ \t]*[-+\d.,eE]*[ \t]+(qid:\d+[ \t]+)?(\d+:[-+\d.eE]+[ \t]*)++(#.*)?$", re.MULTILINE
)


def looks_like_libsvm(text: str) -> bool:
    """Whether some line is a label followed by `index:value` pairs."""
    return bool(_LINE.search(text[:1_000_000]))


def read_libsvm(text: str, length: int, index_base: int | None) -> Iterator[Record]:
    """One histogram a line. The index base is taken from the file only where the file proves it."""
    rows = [
        _parse(number, tokens)
        for number, line in enumerate(text.splitlines(), start=1)
        if (tokens := line.partition("#")[0].split()) and (":" in line or tokens[0][-1].isdigit())
    ]
    if not rows:
        return
    if index_base is None:
        index_base = _proven_base(text, [row[0] for row in rows if isinstance(row, tuple)], length)
    for row in rows:
        if isinstance(row, InputError):
            yield (), row
            continue
        words, values, number = row[0] - index_base, row[1], row[2]
        outside = (words < 0) | (words >= length)
        if outside.any():
            span = f"{index_base}..{length - 1 + index_base}"
            yield (), InputError(f"line {number}: index {row[0][outside][0]} is outside {span}")
        else:
            yield (), np.bincount(words, values, length)


def _parse(number: int, tokens: list[str]) -> tuple[np.ndarray, np.ndarray, int] | InputError:
    entries = [token for token in tokens[":" not in tokens[0] :] if not token.startswith("qid:")]
    pairs = {}
    for token in entries:
        match = _ENTRY.fullmatch(token)
        if not match or int(match[1]) in pairs:
            return InputError(
                f"line {number}: {token!r} is {'a repeated index' if match else 'not index:value'}"
            )
        pairs[int(match[1])] = float(match[2])
    return np.array(list(pairs), np.int64), np.array(list(pairs.values())), number


def _proven_base(text: str, indices: list[np.ndarray], length: int) -> int:
    # scikit-learn states the base when it is asked to write a comment.
    if stated := re.search(r"^# Column indices are (zero|one)-based", text, re.MULTILINE):
        return int(stated[1] == "one")
    zero, last = (any(index in row for row in indices) for index in (0, length))
    if zero != last:
        return int(last)
    raise InputError(
        "the file does not show whether word indices start at 0 (scikit-learn) or 1 (libsvm); "
        "give --index-base 0 or 1 (index_base in Python)"
    )
