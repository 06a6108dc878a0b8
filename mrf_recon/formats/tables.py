"""Histograms in CSV, TSV and plain text, as spreadsheets, pandas, NumPy and MATLAB write them."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from mrf_recon.errors import InputError

Record = tuple[str | None, np.ndarray | InputError]  # a name if the file gives one, and the values

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|(?i:[-+]?(nan|inf))")
_NUMBERED = re.compile(r"(\D*)(\d{1,9})(\D*)")
_COMMENT = re.compile(r"\s*(%|#(?!N/A|[A-Z/0]+[!?]))")  # but not a spreadsheet's #DIV/0!
# What code prints round an array: "h = [", "array([", "];".
_BRACKETS = re.compile(
    r"^(\s*\w+\s*=)?\s*([\w.]+\()?[\[\s]*\[|\][\]\s,]*(dtype=\w+)?\)?;?\s*$|;?[ \x1a]*$|^ +"
)
_MISSING = {"na", "n/a", "null", "none", "#n/a"}
_SEPARATORS = "\t;|,"


def read_table(text: str, length: int) -> Iterator[Record]:
    """One histogram a row, or one a column, among titles, headers, names and blank lines."""
    lines = [
        (number, _BRACKETS.sub("", line))
        for number, line in enumerate(text.splitlines(), start=1)
        if line.strip(_SEPARATORS + ' "[]\x1a') and not _COMMENT.match(line)
    ]
    if not lines:
        raise InputError("the file is empty")
    longest = max((line for _, line in lines), key=len)
    for separator in (*_SEPARATORS, None):
        if len(_cells(longest, separator)) >= length:
            yield from _records(
                ((f"line {k}", _cells(line, separator)) for k, line in lines), length
            )
            return
    if len(lines) < length:
        widest = max(len(_cells(longest, separator)) for separator in (*_SEPARATORS, None))
        cells = " ".join(line for _, line in lines).replace(",", " ").split()
        if "[" in text and len(cells) == length:  # a printed array, wrapped
            yield from _records(iter([("the array", cells)]), length)
            return
        raise InputError(
            f"it has {len(lines)} rows of up to {widest} values, but the model expects "
            f"{length} in a row or a column"
        )
    yield from _records(_columns([line for _, line in lines], length), length)


def _cells(line: str, separator: str | None) -> list[str]:
    try:
        cells = (
            line.split()
            if separator is None
            else next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        )
    except csv.Error:  # one huge field: this is not the separator
        return [line]
    cells = [cell.strip().strip("\"'") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _value(cell: str) -> float:
    return float(cell.replace(",", "."))


def _is_body(row: list[str], width: int) -> bool:
    """A row of a tall table. One that starts with its word's number may lack its last cells."""
    numbers = [bool(_NUMBER.fullmatch(cell)) for cell in row]
    return any(numbers) if len(row) == width else len(row) < width and numbers[:1] == [True]


def _columns(lines: list[str], length: int) -> Iterator[tuple[str, list[str]]]:
    """Turn a tall table on its side."""
    body = lines[len(lines) // 4 : 3 * len(lines) // 4 + 1]
    separator = next((s for s in _SEPARATORS if all(s in line for line in body)), None)
    if separator == "," and all(re.fullmatch(r"0,\d{3,}|\d,\d+[eE][-+]\d+", line) for line in body):
        separator = None  # one column with decimal commas
    rows = [_cells(line, separator) for line in lines]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    numeric = [k for k, row in enumerate(rows) if _is_body(row, width)]
    if not numeric:
        raise InputError("it holds no column of numbers")
    above, rows = rows[: numeric[0]], rows[numeric[0] : numeric[-1] + 1]
    # pandas heads unnamed columns 0, 1, 2...
    heads = [cell for cell in rows[0] if cell]
    if len(rows) == length + 1 and heads == [str(k) for k in range(len(heads))]:
        rows, above = rows[1:], []
    names = above[-1] if above and len(above[-1]) == width else None
    for column in range(width):
        cells = [row[column] if column < len(row) else "" for row in rows]
        yield f"column {column + 1}", [names[column], *cells] if names and width > 1 else cells


def _word_columns(cells: list[str], length: int) -> list[int] | None:
    """If these cells number the words, as 0, 1... or word_1, word_2..., the place of each word."""
    if len(cells) < length or len(set(cells)) < length:
        return None
    groups: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
    for place, cell in enumerate(cells):
        if _NUMBER.fullmatch(cell) and (number := _value(cell)).is_integer():
            groups["", ""][int(number)] = place
        elif match := _NUMBERED.fullmatch(cell):
            groups[match[1].lower(), match[3].lower()][int(match[2])] = place
    for places in groups.values():
        if (
            len(places) >= length
            and min(places) <= 1
            and max(places) - min(places) == len(places) - 1
        ):
            if len(places) > length:
                raise InputError(f"it numbers {len(places)} words, but the model expects {length}")
            return [places[word] for word in sorted(places)]
    return None


def _records(rows: Iterator[tuple[str, list[str]]], length: int) -> Iterator[Record]:
    header: list[int] | None = None
    header_width, first_is_name, totals = 0, False, np.zeros(length)
    for where, cells in rows:
        if found := _word_columns(cells, length):
            header, header_width, first_is_name = (
                found,
                len(cells),
                min(found) > 0 and bool(cells[0]) and not where.startswith("column"),
            )
            continue
        is_number = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
        if 2 * sum(is_number) <= len(cells) and sum(is_number) < length / 2:
            if _MISSING.intersection(cell.lower() for cell in cells[1:]) or (
                len(cells) > length / 2 and "" in cells and any(is_number)
            ):
                yield (
                    None,
                    InputError(f"{where} has blank or missing cells; write 0 for an unused word"),
                )
            continue  # otherwise a title, a header or a footer
        if header is None:
            first, last = is_number.index(True), len(cells) - is_number[::-1].index(True)
            places = list(range(length) if len(cells) == length else range(first, last))
        else:
            # R and pandas may leave out the head of the column of row names.
            shift = int(len(cells) == header_width + 1 and not is_number[0] and min(header) == 0)
            places = [place + shift for place in header if place + shift < len(cells)]
        before = [
            cell for cell in cells[: min(places, default=0)] if cell and not _NUMBER.fullmatch(cell)
        ]
        name = before[0] if before else cells[0] if first_is_name else None
        if len(places) != length or (header and len(cells) > header_width + shift):
            hint = (
                "; if some are labels, add a header that numbers the words"
                if len(places) > length
                else ""
            )
            count = len(places) if header is None else sum(is_number)
            yield (
                name,
                InputError(f"{where} has {count} values, but the model expects {length}{hint}"),
            )
        elif bad := [place for place in places if not is_number[place]]:
            yield (
                name,
                InputError(f"{where}, value {bad[0] + 1}: {cells[bad[0]]!r} is not a number"),
            )
        else:
            values = np.array([_value(cells[place]) for place in places])
            if str(name).lower() not in ("total", "sum") or not np.allclose(
                values, totals, atol=1e-4
            ):
                totals += values
                yield name, values
