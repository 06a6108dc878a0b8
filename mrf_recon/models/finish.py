"""What turns searched lattices into a final picture and a confidence, for any vocabulary."""

from dataclasses import dataclass

import numpy as np

from mrf_recon.features.bag import Bag
from mrf_recon.models.palette import Palette
from mrf_recon.rendering import shader
from mrf_recon.rendering.blend import Blend


@dataclass(frozen=True, eq=False)
class Finish:
    """The shader's weights, and a `Blend` for each kind of bag; see `sketch.kind_of_bag`."""

    shader: dict[str, np.ndarray]
    exact: Blend
    loose: Blend
    cells: Blend
    foreign: Blend


def shading(
    weights: dict[str, np.ndarray],
    plain: np.ndarray,
    bag: Bag,
    placed: list[tuple[Palette, np.ndarray]],
) -> np.ndarray:
    """The shader's picture of a bag; given labellings, the mean of its picture of each.

    `plain` is the vocabulary in OpenCV's order and of length 1 or less.
    """
    weights = {name: array.astype(np.float32) for name, array in weights.items()}
    layout, size = bag.layout, np.array(bag.layout.size)
    embedded = shader.embed(weights, shader.centroid_inputs(plain[bag.words]))
    pooled = shader.pooling(bag.counts[:, bag.words]) @ embedded[:, : shader.POOLED]
    spread = np.kron(*(shader.overlaps(cells, shader.CELLS) for cells in layout.level))
    pooled = spread @ pooled.reshape(len(pooled), -1)
    margin = min(layout.ys[0], layout.xs[0]) / layout.window
    told = shader.conditions(
        len(plain), layout.level, layout.window / np.sqrt(size.prod()),
        0 if margin < 0.25 else min(margin, 0.5), (bool(placed), False, False),
    )  # fmt: skip
    own = embedded[:, shader.POOLED :]
    sites = np.zeros((len(placed) or 1, shader.SITES, shader.SITES, own.shape[1]), np.float32)
    down, across = shader.resampling(layout.ys / size[0]), shader.resampling(layout.xs / size[1])
    for out, (palette, labels) in zip(sites, placed, strict=False):
        vectors = (
            own[np.searchsorted(bag.words, palette.words)]
            if palette.mixtures is None
            else palette.mixtures[:, bag.words] @ own
        )
        grid = vectors[labels].reshape(*bag.geometry.shape, -1)
        out[:] = np.einsum("yr,xc,rcd->yxd", down, across, grid, optimize=True)
    batch = len(sites), 1
    return shader.shade(weights, np.tile(pooled, (*batch, 1)), sites, np.tile(told, batch)).mean(
        axis=0
    )
