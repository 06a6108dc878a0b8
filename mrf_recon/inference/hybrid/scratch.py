"""What region moves need besides the costs: the grid's shape, and scratch space."""

from typing import NamedTuple

import numpy as np

from mrf_recon.inference.kernels.field import Graph

_AROUND = ((0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1))


class Lattice(NamedTuple):
    """The grid's shape, which never changes."""

    rows: int
    cols: int
    row: np.ndarray  # (n,) each site's row
    col: np.ndarray
    near: np.ndarray  # (n, 8) the sites to the right, below, left, above, then diagonal; or −1
    place: np.ndarray  # (n,) such that place[j] − place[i] + place[n − 1] identifies an offset
    arc: np.ndarray  # an arc of each offset, or −1


class Holders(NamedTuple):
    """Which sites hold each label, for finding swaps."""

    first: np.ndarray  # label l owns `holder[first[l]:first[l + 1]]`
    holder: np.ndarray  # (n,) sites, grouped by label
    slot: np.ndarray  # (n,) each site's position in `holder`
    flags: np.ndarray  # (width,) a byte for each label that is worth trying
    flag_words: np.ndarray  # the same memory, eight flags at a time


class Holes(NamedTuple):
    """For refilling."""

    cheapest: np.ndarray  # (n,) each hole's best cost
    where: np.ndarray  # (2, L) each label's site in the two parents
    hints: np.ndarray  # field entries that hold a temporary bonus


class Scratch(NamedTuple):
    """One for each member of the population."""

    grid: Lattice
    holders: Holders
    holes: Holes
    extremes: np.ndarray  # the least and greatest value of the field's type
    target: np.ndarray  # (n,) the child, with holes
    marked: np.ndarray  # (n,) a region, then the sites to revisit
    pasted: np.ndarray  # (n,)
    sites: np.ndarray  # (n,) a list of sites
    used: np.ndarray  # (L + 1,) a count for each label
    by_label: np.ndarray  # (width,) a value for each label, in the field's type


def new_scratch(graph: Graph, shape: tuple[int, int]) -> Scratch:
    """Scratch space for `breed`."""
    (n, width), dtype, (rows, cols) = graph.unary.shape, graph.unary.dtype, shape
    row, col = np.divmod(np.arange(n), cols)
    framed = np.pad(np.arange(n).reshape(shape), 1, constant_values=-1)
    near = np.stack([framed[row + 1 + dr, col + 1 + dc] for dr, dc in _AROUND], axis=1)
    place = row * (2 * cols - 1) + col
    arc = np.full(2 * place[-1] + 1, -1)
    offsets = place[graph.arcs[:, 0]] - place.repeat(np.diff(graph.start)) + place[-1]
    arc[offsets] = np.arange(len(offsets))
    limits = np.iinfo(dtype) if dtype.kind == "i" else np.finfo(dtype)
    flags = np.zeros(-(-width // 8) * 8, np.uint8)
    first = np.append(0, graph.capacity.cumsum())
    return Scratch(
        Lattice(rows, cols, row, col, near, place, arc),
        Holders(
            first, np.zeros(n, np.uint32), np.zeros(n, np.uint32), flags, flags.view(np.uint64)
        ),
        Holes(np.zeros(n), np.zeros((2, width), np.int64), np.zeros(8 * n, np.int64)),
        extremes=np.array([limits.min, limits.max], dtype),
        target=np.zeros(n, np.uint32),
        marked=np.zeros(n, np.bool_),
        pasted=np.zeros(n, np.bool_),
        sites=np.zeros(n, np.uint32),
        used=np.zeros_like(graph.capacity),
        by_label=np.zeros(width, dtype),
    )
