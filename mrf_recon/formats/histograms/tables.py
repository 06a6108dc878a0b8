"""Histograms in CSV, TSV and plain text, as spreadsheets, pandas, NumPy and MATLAB write them."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from mrf_recon.errors import InputError
from mrf_recon.formats.histograms.names import NUMBER

Record = tuple[Sequence[str], np.ndarray | InputError]  # the fields that might name it, and values

_NUMBERED = re.compile(r"(\D*)(\d{1,9})(\D*)")
_COMMENT = re.compile(r"\s*(%|#(?!N/A|[A-Z/0]+[!?]))")  # but not a spreadsheet's #DIV/0!
# What code prints round an array: "h = [", "array([", "];".
_BRACKETS = re.compile(
    r"^(\s*\w+\s*=)?\s*([\w.]+\()?[\[\s]*\[|\][\]\s,]*(dtype=\w+)?\)?;?\s*$|;?[ \x1a]*$|^ +"
)
_NAME = re.compile(r"\S*\w\S*|.*\.\w{2,4}")  # one word, or a file name
_MISSING = {"na", "n/a", "null", "none", "#n/a"}
_SEPARATORS = "\t;|,"


def read_table(text: str, length: int) -> Iterator[Record]:
    """One histogram a row, or one a column, among titles, headers, names and blank lines."""
    lines = [
        (number, _BRACKETS.sub("", kept))
        for number, line in enumerate(text.splitlines(), start=1)
        if line.strip(_SEPARATORS + ' "[]\x1a') and (kept := _without_comment(line, length))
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


def _without_comment(line: str, length: int) -> str:
    """The line, or "" for a comment. NumPy's header and a name like #1.jpg only look like one."""
    if not _COMMENT.match(line):
        return line
    body = line.lstrip().lstrip("#%")
    cells = max((_cells(body, separator) for separator in (*_SEPARATORS, None)), key=len)
    if _word_columns(cells, length):
        return body
    return line if len(cells) > length and not body[0].isspace() else ""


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
    numbers = [bool(NUMBER.fullmatch(cell)) for cell in row]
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
        if NUMBER.fullmatch(cell) and (number := _value(cell)).is_integer():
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
    header_width, totals = 0, np.zeros(length)
    for where, cells in rows:
        if found := _word_columns(cells, length):
            header, header_width = found, len(cells)
            continue
        is_number = [bool(NUMBER.fullmatch(cell)) for cell in cells]
        if 2 * sum(is_number) <= len(cells) and sum(is_number) < length / 2:
            if _lacks_values(cells, length, min(header or [0])):
                message = f"{where} has blank or missing cells; write 0 for an unused word"
                yield cells[: min(header or [0])], InputError(message)
            continue  # otherwise a title, a header or a footer
        if header is None:
            first, last = is_number.index(True), len(cells) - is_number[::-1].index(True)
            places = list(range(length) if len(cells) == length else range(first, last))
        else:
            # R and pandas may leave out the head of the column of row names.
            shift = int(len(cells) == header_width + 1 and not is_number[0] and min(header) == 0)
            places = [place + shift for place in header if place + shift < len(cells)]
        fields = cells[: min(places)] + cells[max(places) + 1 :] if places else cells
        if len(places) != length or (header and len(cells) > header_width + shift):
            count = len(places) if header is None else sum(is_number)
            message = f"{where} has {count} values, but the model expects {length}"
            if len(places) > length:
                message += "; if some are labels, add a header that numbers the words"
            yield fields, InputError(message)
        elif bad := [place for place in places if not is_number[place]]:
            message = f"{where}, value {bad[0] + 1}: {cells[bad[0]]!r} is not a number"
            yield fields, InputError(message)
        else:
            values = np.array([_value(cells[place]) for place in places])
            called_total = any(field.lower() in ("total", "sum") for field in fields)
            if not (called_total and np.allclose(values, totals, atol=1e-4)):
                totals += values
                yield fields, values


def _lacks_values(cells: list[str], length: int, name_columns: int) -> bool:
    """Whether a row with few numbers is a histogram, and not a title, a header or a footer."""
    if _MISSING.intersection(cell.lower() for cell in cells[1:]):
        return True
    if len(cells) > length / 2 and "" in cells:
        return any(map(NUMBER.fullmatch, cells)) or (bool(cells[0]) and not any(cells[1:]))
    return 0 < len(cells) <= name_columns and bool(_NAME.fullmatch(cells[0]))
