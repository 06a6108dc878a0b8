"""Histograms in CSV, TSV and plain text, as spreadsheets, pandas, NumPy and MATLAB write them.

Text may stand above the table and below it. Within it, every line that is not blank, a comment or
the heading again is a row: a good one, or an error that names it.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from mrf_recon.errors import InputError
from mrf_recon.formats.histograms.names import NUMBER, Record, Wanted, named_alike, word_places

Row = tuple[str, list[str]]  # where it is, and its cells
_COMMENT = re.compile(r"\s*(%|```|#(?!N/A|[A-Z/0]+[!?]))")  # but not a spreadsheet's #DIV/0!
_PRINTED = re.compile(r"(?m)^[ \t]*(?:\w+ *= *)?(?:[\w.]+\()?[\[ ]*\[([^\[\]]*)\][^\n]*")
_DECIMAL_COMMA = re.compile(r"(?m)^\s*(0,\d{3,}|\d,\d+[eE][-+]\d+)\s*$")
_MISSING = re.compile(r"(?i:|na|n/a|null|none)|#[A-Z/0]+[!?]?")
_TOTALS = ("total", "sum")


def table_records(text: str, wanted: Wanted) -> Iterator[Record]:
    """One histogram a row, or one a column."""
    length, text = wanted.length, re.sub(r"\][ ,]*\[", "]\n[", text)
    rows = _rows(_PRINTED.sub(lambda match: _unbracketed(match, length), text))
    if not rows:
        raise InputError("the file is empty")
    widest = max((cells for _, cells in rows), key=len)
    body = [cells for _, cells in rows if _is_data(cells, len(widest))]
    if (
        length is None
        and len(widest) - 1 <= (wanted.rows or 0) <= len(widest)
        and len(body) > len(widest) + 1
    ):
        length = len(body)  # a column for each photo
    elif length is None:
        headers = (word_places(cells, max(len(widest) // 2, 3)) for _, cells in rows[:20])
        usual = max((_numbers(cells) for _, cells in rows[len(rows) // 2 :]), key=len)
        length = max(len(next(filter(None, headers), usual)), 1)
    if len(widest) < length > len(rows):
        raise InputError(
            f"it has {len(rows)} rows of up to {len(widest)} values, but the model expects "
            f"{length} in a row or a column"
        )
    records = list(_records(rows if len(widest) >= length else _columns(rows, length), length))
    if (
        wanted.length is None
        and (wanted.rows or 0) > 3
        and not any(word_places(c, length) for _, c in rows[:20])
    ):
        _refuse_labels([values for _, values in records if isinstance(values, np.ndarray)])
    return iter(records)


def _refuse_labels(rows: list[np.ndarray]) -> None:
    """With no length to go by, a column of ids or classes would pass for a feature."""
    table = np.array(rows, ndmin=2)
    whole = (table == np.rint(table)).all(axis=0) & table.any(axis=0)
    for end in (0, -1) if len(rows) > 3 < table.shape[1] else ():
        ids = len(set(table[:, end])) == len(table) > len(set(table[:, table.shape[1] // 2])) + 2
        if whole[end] and ((table != np.rint(table)).any(axis=0).mean() > 0.5 or ids):
            raise InputError(
                f"the {'last' if end else 'first'} column of numbers seems to hold ids or labels; "
                "remove it, or add a header that numbers the words"
            )


def _unbracketed(match: re.Match[str], length: int | None) -> str:
    """What code prints, such as `h = [1 2; 3 4];` or `array([[1, 2], [3, 4]])`, as plain lines."""
    body = match[1].replace(",", " ")
    if not _numbers(body.split()[:1]) or match[0].count("[") > 2:
        return match[0]
    if ";" in body or len(body.split()) > (length or np.inf):
        return re.sub(r";\n?", "\n", body)
    return body.replace("\n", " ") + "\n" * body.count("\n")  # one row, wrapped


def _rows(text: str) -> list[Row]:
    lines = [(k, line) for k, line in enumerate(text.split("\n"), 1) if line.strip('\t;|, "[]')]
    least = max(len(lines) / 2, text.count(",") / 3, (len(text.split()) - len(lines)) / 9)
    separator = next((mark for mark in "\t;|," if text.count(mark) >= least), None)
    # A column with decimal commas repeats its values, as a table that numbers its words can't.
    decimals = len(_DECIMAL_COMMA.findall(text))
    if 2 * decimals > text.count(",") and len({line for _, line in lines}) < len(lines):
        separator = None
    rows = [(f"line {k}", _cells(line, separator), line) for k, line in lines]
    width, kept = max((len(cells) for _, cells, _ in rows), default=0), []
    for where, cells, line in rows:
        if not _COMMENT.match(line):
            kept.append((where, cells))
        elif (
            width > 3 and width - 2 <= len(cells) and (width > 30 or _is_data(cells[1:], width))
        ):  # NumPy's header, or a name like "#1"
            bare = _cells(line.lstrip().lstrip("#%"), separator)
            kept.append((where, bare if word_places(bare, width // 2) else cells))
    return kept


def _cells(line: str, separator: str | None) -> list[str]:
    reader = csv.reader([line], delimiter=separator or " ", skipinitialspace=True)
    try:
        cells = next(reader) if separator or '"' in line else line.split()
    except csv.Error:  # one huge field
        return [line]
    while cells and not cells[-1].strip():
        cells.pop()
    return [cell.strip().strip("'") for cell in cells]


def _numbers(cells: list[str]) -> list[int]:
    return [place for place, cell in enumerate(cells) if NUMBER.fullmatch(cell)]


def _is_data(cells: list[str], length: int) -> bool:
    """Whether a line is meant as values, however damaged, and not as a title or a heading."""
    numbers, missing = len(_numbers(cells)), sum(map(bool, map(_MISSING.fullmatch, cells)))
    return 2 * numbers > min(len(cells), length) or numbers + missing > max(len(cells), length) / 2


def _columns(rows: list[Row], length: int) -> list[Row]:
    """Turn a tall table on its side. A column that numbers the words becomes the header."""
    width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    full = [k for k, (_, c) in enumerate(rows) if _numbers(c if len(c) == width else c[:1])]
    above, body = (rows[: full[0]], rows[full[0] : full[-1] + 1]) if full else ([], rows)
    heads = [cell for cell in body[0][1] if cell]
    if len(body) > length and body[-1][1][0].lower() in _TOTALS:
        body = body[:-1]
    counted = heads == [str(k) for k in range(len(heads))]  # as pandas heads unnamed columns
    if len(body) == length + 1 and (counted or not _numbers(body[0][1][:1])):
        above, body = body[: not counted], body[1:]
    for where, cells in body:
        if len(cells) > width or not (_numbers(cells) or _MISSING.fullmatch(cells[0])):
            raise InputError(f"{where} does not fit the table: {' '.join(cells)[:60]!r}")
    if len(body) != length:
        raise InputError(f"{body[0][0]} starts {len(body)} rows, but the model expects {length}")
    names = above[-1][1] if above and len(above[-1][1]) == width > 1 else [""] * width
    turned: list[Row] = []
    for k, column in enumerate(map(list, zip_longest(*(c for _, c in body), fillvalue=""))):
        if word_places(column, length):
            turned.insert(0, (f"column {k + 1}", ["", *column]))
        elif _is_data(column, length):  # and not notes
            turned.append((f"column {k + 1}", [names[k], *column]))
    return turned


def _records(rows: list[Row], length: int) -> Iterator[Record]:
    headers = [word_places(cells, max(length, 3)) for _, cells in rows]
    data = [k for k, (_, cells) in enumerate(rows) if not headers[k] and _is_data(cells, length)]
    top = next((k for k, header in enumerate(headers) if header), len(rows))
    name = next((rows[k][1][0] for k in data if not _numbers(rows[k][1][:1])), "")
    header, width, totals = None, 0, np.zeros(length)
    for k, (where, cells) in enumerate(rows if data else []):
        if places := headers[k]:
            if len(places) > length:
                raise InputError(f"{where} numbers {len(places)} words; the model expects {length}")
            header, width = places, len(cells)
            continue
        # Before the first row and after the last, text is a row only if it is named like one.
        text = (
            not _numbers(cells[1:])
            if k < data[0]
            else k > data[-1] and len(cells) == 1 and " " in cells[0]
        )
        repeated = any(cells == title for _, title in rows[: min(top, data[0])])
        if (text or repeated) and not (name and named_alike(cells[0], name)):
            continue
        fields, values = _row(where, cells, length, header, width)
        if not isinstance(values, InputError):
            called_total = any(field.lower() in _TOTALS for field in fields)
            if called_total and np.allclose(values, totals, atol=1e-4):
                continue
            totals += values
        yield fields, values


def _row(
    where: str, cells: list[str], length: int, header: list[int] | None, width: int
) -> tuple[list[str], np.ndarray | InputError]:
    numbers = _numbers(cells)
    if len(numbers) < min(length, 2):
        return cells[:1], InputError(f"{where} has blank or missing values: {cells[0][:60]!r}")
    if header is None:
        places = list(range(length) if len(cells) == length else range(numbers[0], numbers[-1] + 1))
    else:  # R and pandas may leave out the head of the column of row names
        shift = int(len(cells) == width + 1 and numbers[0] > 0 and min(header) == 0)
        places = [place + shift for place in header]
    fields = cells[: min(places)] + cells[max(places) + 1 :]
    if (
        len(places) != length
        or max(places) >= len(cells)
        or (header and len(cells) > width + shift)
    ):
        fault = f"{where} has {len(numbers)} values, but the model expects {length}"
        advice = "; if some are labels, add a header that numbers the words"
        return fields, InputError(fault + advice * (len(numbers) > length))
    if bad := sorted(set(places) - set(numbers)):
        return fields, InputError(f"{where}, value {bad[0] + 1}: {cells[bad[0]]!r} is not a number")
    return fields, np.array([cells[place].replace(",", ".") for place in places], np.float64)
