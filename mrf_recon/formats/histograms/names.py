"""Which of the fields beside a file's histograms names them."""

import re
from collections.abc import Sequence
from itertools import zip_longest

NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|(?i:[-+]?(nan|inf))")


def choose_names(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column of distinct text, or else a leading one of distinct ids; "" for no name."""
    texts, ids = [], []
    for place, column in enumerate(zip_longest(*rows, fillvalue="")):
        given = [cell for cell in column if cell]
        if 2 * len(given) <= len(column) or len(set(given)) < len(given):
            continue
        if not all(map(NUMBER.fullmatch, given)):
            texts.append(column)
        elif place == 0 and given != [str(k) for k in range(len(given))]:
            ids.append(column)
    return list([*texts, *ids, [""] * len(rows)][0])
