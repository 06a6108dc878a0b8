"""The inner loop of message passing: many vectors times one table, as min-plus or sum-product.

A table is stored as panels of 16 columns, (panels, labels, 16), so one panel stays in the first
cache while blocks of four vectors pass over it with their results in registers.
"""

import numpy as np

from mrf_recon.inference.kernels import simd
from mrf_recon.inference.kernels.jit import helper, kernel
from mrf_recon.inference.kernels.simd import LANES


@helper
def _times(x: simd.VectorType, y: simd.VectorType, tropical: bool) -> simd.VectorType:
    return simd.add(x, y) if tropical else simd.multiply(x, y)


@helper
def _plus(x: simd.VectorType, y: simd.VectorType, tropical: bool) -> simd.VectorType:
    return simd.minimum(x, y) if tropical else simd.add(x, y)


@helper
def _four(
    vectors: np.ndarray, panel: np.ndarray, out: np.ndarray, at: int, to: int, tropical: bool
) -> None:
    width = vectors.shape[1]
    row = simd.load(panel, 0)
    r0 = _times(simd.spread(vectors, at), row, tropical)
    r1 = _times(simd.spread(vectors, at + width), row, tropical)
    r2 = _times(simd.spread(vectors, at + 2 * width), row, tropical)
    r3 = _times(simd.spread(vectors, at + 3 * width), row, tropical)
    for a in range(1, len(panel)):
        row = simd.load(panel, a * LANES)
        r0 = _plus(r0, _times(simd.spread(vectors, at + a), row, tropical), tropical)
        r1 = _plus(r1, _times(simd.spread(vectors, at + a + width), row, tropical), tropical)
        r2 = _plus(r2, _times(simd.spread(vectors, at + a + 2 * width), row, tropical), tropical)
        r3 = _plus(r3, _times(simd.spread(vectors, at + a + 3 * width), row, tropical), tropical)
    simd.store(out, to, r0)
    simd.store(out, to + width, r1)
    simd.store(out, to + 2 * width, r2)
    simd.store(out, to + 3 * width, r3)


@helper
def _term(
    vectors: np.ndarray, panel: np.ndarray, at: int, a: int, tropical: bool
) -> simd.VectorType:
    return _times(simd.spread(vectors, at + a), simd.load(panel, a * LANES), tropical)


@helper
def _one(
    vectors: np.ndarray, panel: np.ndarray, out: np.ndarray, at: int, to: int, tropical: bool
) -> None:
    even = _term(vectors, panel, at, 0, tropical)
    if len(panel) > 1:
        odd = _term(vectors, panel, at, 1, tropical)  # two chains hide the operations' latency
        for a in range(2, len(panel) - 1, 2):
            even = _plus(even, _term(vectors, panel, at, a, tropical), tropical)
            odd = _plus(odd, _term(vectors, panel, at, a + 1, tropical), tropical)
        if len(panel) % 2:
            even = _plus(even, _term(vectors, panel, at, len(panel) - 1, tropical), tropical)
        even = _plus(even, odd, tropical)
    simd.store(out, to, even)


@helper
def product(vectors: np.ndarray, table: np.ndarray, out: np.ndarray, tropical: bool) -> None:
    """out[m, b] = min_a vectors[m, a] + table[a, b], or the ordinary product."""
    count, width = vectors.shape
    for p in range(len(table)):
        for m in range(0, count - 3, 4):
            _four(vectors, table[p], out, m * width, m * width + p * LANES, tropical)
        for m in range(count - count % 4, count):
            _one(vectors, table[p], out, m * width, m * width + p * LANES, tropical)


@kernel
def grouped_products(
    vectors: np.ndarray, tables: np.ndarray, bounds: np.ndarray, out: np.ndarray, tropical: bool
) -> None:
    """`product` of rows `bounds[g]:bounds[g + 1]` with `tables[g]`, for each group g."""
    for g in range(len(tables)):
        start, stop = bounds[g], bounds[g + 1]
        if tropical:  # a constant argument gives each branch a loop of its own
            product(vectors[start:stop], tables[g], out[start:stop], True)
        else:
            product(vectors[start:stop], tables[g], out[start:stop], False)


@helper
def smallest(row: np.ndarray, lanes: np.ndarray) -> float:
    """The minimum of a padded row; `lanes` is scratch space for one vector."""
    low = simd.load(row, 0)
    for at in range(LANES, len(row), LANES):
        low = simd.minimum(low, simd.load(row, at))
    simd.store(lanes, 0, low)
    least = lanes[0]
    for lane in range(1, LANES):
        least = min(least, lanes[lane])
    return least
