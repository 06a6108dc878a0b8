"""Fit a `Direct` estimate, choosing among methods on held-out pairs."""

import dataclasses

import numpy as np
from scipy import fft, linalg
from scipy.optimize import nnls
from sklearn.utils.extmath import randomized_svd

from mrf_recon.models.confidence import Calibrator
from mrf_recon.models.direct import SIDE, Direct, Layers, Projection, forward, log_contrast
from mrf_recon.training.counting import SHARED_BY
from mrf_recon.training.recipe import DirectRecipe

_COMPONENTS = 128  # of the pictures
_PHOTOS_A_COMPONENT = 2  # with as many components as photos, a model holds each photo
_RANDOM_FEATURES = 3000
_RIDGES = 0.03, 0.1, 0.3, 1.0, 3.0, 10.0


def correlations(pictures: np.ndarray, standard: np.ndarray) -> np.ndarray:
    """Each row's XCORR with a standardised one."""
    return (pictures * standard).mean(axis=1) / (pictures.std(axis=1) + 1e-9)


def fit_direct(
    vectors: np.ndarray,
    thumbnails: np.ndarray,
    size: tuple[int, int],
    importance: np.ndarray,
    held: np.ndarray,
    recipe: DirectRecipe,
    seed: int,
    device: str | None,
    quiet: bool,
) -> tuple[Direct, Direct, dict[str, np.ndarray]]:
    """The estimate from all pairs; that without the `held` ones; each method's pictures of them."""
    pixels = thumbnails.reshape(len(thumbnails), -1).astype(np.float32) / 255
    standard = (pixels - pixels.mean(axis=1, keepdims=True)) / (
        pixels.std(axis=1, keepdims=True) + 1e-3
    )
    most = max(len(np.unique(thumbnails, axis=0)) // _PHOTOS_A_COMPONENT, 1)
    basis = _cosines(min(_COMPONENTS, most))
    mean = np.average(standard[~held], 0, importance[~held]).astype(np.float32) @ basis.T @ basis
    projection = _projection(vectors, ~held, min(recipe.components, most), seed)
    x, unusual = map(
        np.concatenate,
        zip(*map(projection, np.array_split(vectors, 1 + len(vectors) // 256)), strict=True),
    )
    y = (standard - mean) @ basis.T

    def fit(rows: np.ndarray, ridges: tuple[float, ...]) -> dict[str, list[Layers]]:
        found = {
            "ridge regression": _random_feature_ridges(
                x[rows], y[rows], importance[rows], ridges, seed
            )
        }
        if recipe.max_steps:
            from mrf_recon.training.networks.descent import Setup
            from mrf_recon.training.networks.devices import choose_device
            from mrf_recon.training.networks.direct import fit_network

            setup = Setup(choose_device(device), seed, quiet)
            data = x[rows], y[rows], importance[rows], mean @ basis.T
            found["network"] = [fit_network(*data, recipe, setup)]
        return found

    def drawn(layers: Layers) -> np.ndarray:
        return mean + forward(layers, x[held]) @ basis

    tried = fit(~held, _RIDGES)
    picks = [
        int(np.argmax([correlations(drawn(m), standard[held]).mean() for m in ms]))
        for ms in tried.values()
    ]
    methods = tuple(options[k] for options, k in zip(tried.values(), picks, strict=True))
    columns = np.transpose([forward(layers, x[held]).ravel() for layers in methods])
    weights = tuple(nnls(columns, y[held].ravel())[0].tolist())
    chosen = mean + (columns @ weights).reshape(held.sum(), -1) @ basis
    signals = [{"contrast": contrast} for contrast in log_contrast(chosen)]
    calibrator = Calibrator.fit(signals, correlations(chosen, standard[held]).tolist())
    shuffled = projection(np.random.default_rng(seed).permuted(vectors[held], axis=1))[1]
    usual = float(max(unusual[held].max(), np.quantile(unusual, 0.999)) + 0.3)
    telling = usual if np.median(shuffled) > usual else None
    grey = float(pixels.mean())
    partial = Direct(projection, methods, weights, mean, basis, grey, size, calibrator, telling)
    everyone = fit(np.ones(len(x), bool), _RIDGES[picks[0] :][:1])
    whole = dataclasses.replace(partial, methods=tuple(options[0] for options in everyone.values()))

    directions = x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-9)
    pictures = {
        "mean image": np.tile(mean, (len(chosen), 1)),
        "nearest photo": standard[~held][(directions[held] @ directions[~held].T).argmax(axis=1)],
        **dict(zip(tried, map(drawn, methods), strict=True)),
        "direct estimate": chosen,
    }
    return whole, partial, {name: rows.reshape(-1, SIDE, SIDE) for name, rows in pictures.items()}


def _cosines(count: int) -> np.ndarray:
    """(count, SIDE²): the DCT's slowest waves. The photos' own components would span the photos."""
    waves = fft.dct(np.eye(SIDE), axis=0, norm="ortho")
    frequencies = np.hypot(*np.indices((SIDE, SIDE))).ravel()
    slowest = np.argsort(frequencies, kind="stable")[1 : count + 1]  # the first is constant
    return np.kron(waves, waves)[slowest].astype(np.float32)


def _projection(vectors: np.ndarray, rows: np.ndarray, components: int, seed: int) -> Projection:
    """Histograms are square-rooted. Each value is scaled part of the way to unit variance."""
    power = 1.0 if vectors.min() < 0 else 0.5
    evened = Projection.evened(vectors[rows], power)
    # The values that only a photo or two have would list that photo's words.
    evened[:, np.count_nonzero(evened, axis=0) < SHARED_BY] = 0
    centre, spread = evened.mean(axis=0), evened.std(axis=0)
    spread += 0.5 * spread.mean() + 1e-9
    evened -= centre
    spread *= max(float((evened / spread).std()), 1e-9)
    evened /= spread
    _, values, axes = randomized_svd(evened, components, n_iter=2, random_state=seed)
    variances = values**2 / len(evened)
    rest = max(evened.shape[1] - variances.sum(), 0.05 * evened.shape[1])
    return Projection(
        power, centre, spread, axes.T.astype(np.float16), np.r_[variances + 0.05, rest]
    )


def _random_feature_ridges(
    x: np.ndarray, y: np.ndarray, importance: np.ndarray, ridges: tuple[float, ...], seed: int
) -> list[Layers]:
    """Kernel ridge regression, through random features so that no training vector is kept."""
    rng, length = (
        np.random.default_rng(seed),
        float(np.sqrt(np.square(x).sum(axis=1).mean())) + 1e-9,
    )
    first = np.vstack(
        [
            rng.normal(size=(x.shape[1], _RANDOM_FEATURES)) / length,
            rng.normal(0, 0.3, _RANDOM_FEATURES),
        ]
    ).astype(np.float16)
    scale = np.r_[
        np.full(x.shape[1], 0.3 / length), np.full(_RANDOM_FEATURES, (2 / _RANDOM_FEATURES) ** 0.5)
    ]
    features = np.hstack(
        [x, np.maximum(x @ first[:-1].astype(np.float32) + first[-1], 0)]
    ) * scale.astype("f4")
    centre, level = (np.average(rows, 0, importance).astype("f4") for rows in (features, y))
    root = np.sqrt(importance, dtype="f4")[:, None]
    features, y = (features - centre) * root, (y - level) * root
    dual = len(features) < features.shape[1]
    gram = features @ features.T if dual else features.T @ features
    found: list[Layers] = []
    for ridge in ridges:
        solved = linalg.solve(
            gram + np.float32(ridge) * np.eye(len(gram), dtype="f4"),
            y if dual else features.T @ y,
            assume_a="pos",
        )
        weights = features.T @ solved if dual else solved
        found.append(
            (
                first,
                np.vstack([weights * scale[:, None], level - centre @ weights]).astype("f4"),
            )
        )
    return found
