"""Histograms in libsvm's sparse text format: `label index:value ...`."""

import re
from collections.abc import Iterator

import numpy as np

from mrf_recon._utils import limits
from mrf_recon.errors import InputError
from mrf_recon.formats.histograms.names import NUMBER, Record, Wanted

SUFFIXES = (".libsvm", ".svm", ".svmlight")
_ENTRY = re.compile(r"(\d{1,12}):([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
_LINE = re.compile(
    r"^[ \t]*[-+\d.,eE]*[ \t]+(qid:\d+[ \t]+)?(\d+:[-+\d.eE]+[ \t]*)++(#.*)?$", re.MULTILINE
)


def looks_like_libsvm(text: str) -> bool:
    """Whether some line is a label followed by `index:value` pairs."""
    return bool(_LINE.search(text[:1_000_000]))


def libsvm_records(text: str, wanted: Wanted) -> Iterator[Record]:
    """One histogram a line. The index base is taken from the file only where the file proves it."""
    length, index_base = wanted.length, wanted.index_base
    lines = [
        (k, tokens)
        for k, line in enumerate(text.split("\n"), 1)
        if (tokens := line.partition("#")[0].split())
    ]
    while lines and ":" not in lines[0][1][-1] and not NUMBER.fullmatch(lines[0][1][0]):
        del lines[0]  # a title
    rows = [_parse(number, tokens) for number, tokens in lines]
    indices = [row[0] for row in rows if isinstance(row, tuple)]
    if index_base is None and indices:
        index_base = _proven_base(text, indices, length)
    index_base = index_base or 0
    if length is None:  # unused words at the end leave no trace, so round up to whole cells
        highest, words = (
            max((int(row.max(initial=0)) for row in indices), default=0),
            wanted.words or 1,
        )
        length = -(-(highest + 1 - index_base) // words) * words
    limits.check_memory("a row", 8.0 * length, limits.FILE_BYTES)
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
    if not re.fullmatch(r"[-+\d.,eE]+", tokens[0]) and not any(":" in token for token in tokens):
        return InputError(f"line {number} is not a histogram: {' '.join(tokens)[:60]!r}")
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


def _proven_base(text: str, indices: list[np.ndarray], length: int | None) -> int:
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
