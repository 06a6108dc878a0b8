"""Which of the fields beside a file's histograms names them, and which numbers their words."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mrf_recon.errors import InputError

# The fields that might name a row, and its values or why it has none.
Record = tuple[Sequence[str], np.ndarray | sparse.csr_array | InputError]

UNREADABLE = "\0"  # a field that is there, but pickled
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|(?i:[-+]?(nan|inf))")
_NUMBERED = re.compile(r"(\D*)(\d{1,9})(\D*)")


class Wanted(NamedTuple):
    """What a reader looks for."""

    length: int | None = None  # by default the file's usual one
    words: int | None = None  # a histogram may be stored with rows this long; by default any
    rows: int | None = None  # the likely number of histograms, which tells a table's sides apart
    index_base: int | None = None
    key: str | None = None


def named_alike(one: str, other: str) -> bool:
    """Whether two names seem to be of one series: file names, or alike but for numbers."""
    shapes = [re.sub(r"\d+", "0", re.sub(r"^.$|.*\.[A-Za-z]{3,4}$", "?", n)) for n in (one, other)]
    return bool(one) and shapes[0] == shapes[1]


def choose_names(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column of distinct text, or else a leading one of distinct ids; "" for no name."""
    texts, ids = [], []
    for place, column in enumerate(zip_longest(*rows, fillvalue="")):
        given = [cell for cell in column if cell not in ("", UNREADABLE)]
        if 2 * len(given) <= len(column) or len(set(given)) < len(given):
            continue
        if not all(map(NUMBER.fullmatch, given)):
            texts.append(column)
        elif place == 0 and given != [str(k) for k in range(len(given))]:
            ids.append(column)
    return list([*texts, *ids, [""] * len(rows)][0])


def word_places(cells: Sequence[str], least: int) -> list[int] | None:
    """Each word's place, if `least` cells or more number them: 0, 1... or word_1, word_2..."""
    if len(set(cells)) < least:
        return None
    groups: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
    for place, cell in enumerate(cells):
        if NUMBER.fullmatch(cell):
            if (number := float(cell.replace(",", "."))).is_integer():
                groups["", ""][int(number)] = place
        elif match := _NUMBERED.fullmatch(cell):
            groups[match[1].lower(), match[3].lower()][int(match[2])] = place
    for places in groups.values():
        if (
            len(places) >= least
            and min(places) in (0, 1)
            and max(places) - min(places) < len(places)
        ):
            return [places[word] for word in sorted(places)]
    return None
