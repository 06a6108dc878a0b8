"""Light and shade, from which words each pyramid cell holds and roughly where they went.

A word enters only through its centroid, so one network serves every dense SIFT vocabulary. The
functions here use what NumPy arrays and PyTorch tensors share, and training calls them too.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy.special import softmax

CELLS, SITES, SIDE = 4, 16, 32  # a side: pyramid cells, resampled sites, and pixels
BLOCKS, CONDITIONS, POOLED = 3, 8, 48
Array = TypeVar("Array", bound=Any)  # an array or a tensor


def conditions(
    words: int, cells: tuple[int, int], window: float, margin: float, flags: Sequence[bool]
) -> np.ndarray:
    """What the network is told about the pipeline.

    `window` is a share of the photo's side, and `margin`, the first centre, a share of the window.
    The `flags` say whether a search has placed the words, and in training, whether the view is
    cropped and whether it is turned or inverted.
    """
    scale = np.log(np.clip([words / 300, window * 6], [0.1, 0.3], [8, 2]))
    detail = np.log2(np.minimum(cells, CELLS)) - 1
    return np.array([*scale, *detail, 2 * margin, *flags], np.float32)


def overlaps(source: int, target: int) -> np.ndarray:
    """(target, source): the share of each of `target` equal parts that lies in each other one."""
    edges, parts = np.linspace(0, target, source + 1), np.arange(target)[:, None]
    return np.diff(np.clip(edges - parts, 0, 1)).astype(np.float32)


def resampling(places: np.ndarray, present: np.ndarray | bool = True) -> np.ndarray:
    """(..., SITES, n): weights that take values at n places from 0 to 1 to an even grid."""
    apart = (np.arange(SITES)[:, None] + 0.5) - SITES * places[..., None, :]
    scores = np.where(
        np.expand_dims(np.broadcast_to(present, places.shape), -2), -3 * apart**2, -1e9
    )
    return softmax(np.maximum(scores - scores.max(axis=-1, keepdims=True), -30), axis=-1).astype(
        "f4"
    )


def centroid_inputs(centroids: np.ndarray) -> np.ndarray:
    """Centroids in OpenCV's order and of length 1 or less, as the network takes them."""
    return (8 * np.sqrt(np.maximum(centroids, 0)) - 1.8).astype(np.float32)


def pooling(shares: np.ndarray) -> np.ndarray:
    """(..., 2, K): each cell's shares of the words, and their roots, which favour rare ones."""
    both = np.stack([shares, np.sqrt(shares)], axis=-2).astype(np.float32)
    return both / np.maximum(both.sum(axis=-1, keepdims=True), 1e-12)


def embed(weights: Mapping[str, Array], inputs: Array) -> Array:
    """(K, 128) inputs → (K, C). The first `POOLED` values are for cells, the rest for sites."""
    return _affine(weights, "word", inputs) + _mlp(weights, "word", inputs)


def shade(weights: Mapping[str, Array], pooled: Array, placed: Array, told: Array) -> Array:
    """(batch, SIDE, SIDE) pictures.

    `pooled` is (batch, CELLS², 2 × POOLED), `placed` is (batch, SITES, SITES, C − POOLED) or zeros,
    and `told` is (batch, CONDITIONS).
    """
    batch, within = len(pooled), SITES // CELLS
    sites = placed.reshape(batch, CELLS, within, CELLS, -1).swapaxes(2, 3)
    x = _affine(weights, "cell", pooled) + weights["places"]
    x = x + _affine(weights, "sites", sites.reshape(batch, CELLS**2, -1))
    for k in range(BLOCKS):
        x = x + _affine(weights, f"told{k}", told)[:, None]
        x = x + _mlp(weights, f"own{k}", _normal(x))
        brief = _affine(weights, f"gather{k}", _normal(x)).reshape(batch, -1)
        whole = _mlp(weights, f"whole{k}", brief).reshape(batch, CELLS**2, -1)
        x = x + _affine(weights, f"scatter{k}", whole)
    x = _normal(x)
    broad = _paint(_mlp(weights, "paint", x), CELLS, weights["cell_blend"])
    # Each site adds the detail of its own word, to the degree that its cell calls for.
    context = _affine(weights, "context", x).reshape(sites.shape)
    detail = (sites * (1 + context)).swapaxes(2, 3).reshape(placed.shape)
    return 0.5 + broad + _paint(_mlp(weights, "detail", detail), SITES, weights["site_blend"])


def _paint(patches: Array, count: int, blend: Array) -> Array:
    """Overlap `count` × `count` patches; `blend` does that along one axis."""
    side = blend.shape[1] // count
    mosaic = patches.reshape(-1, count, count, side, side).swapaxes(2, 3)
    return blend @ mosaic.reshape(-1, count * side, count * side) @ blend.T


def _affine(weights: Mapping[str, Array], name: str, x: Array) -> Array:
    return x @ weights[name] + weights[f"{name}_bias"]


def _mlp(weights: Mapping[str, Array], name: str, x: Array) -> Array:
    return _affine(weights, f"{name}_out", _affine(weights, f"{name}_in", x).clip(0, None))


def _normal(x: Array) -> Array:
    return x * ((x * x).mean(-1)[..., None] + 1e-5) ** -0.5
