"""Learn the paired dictionary of `rendering.hoggles`."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse
from sklearn.decomposition import MiniBatchDictionaryLearning
from sklearn.linear_model import orthogonal_mp_gram

from mrf_recon._utils.quiet import ignore_warnings
from mrf_recon.features.geometry import Geometry
from mrf_recon.training.data.corpus import Corpus
from mrf_recon.training.recipe import HogglesRecipe
from mrf_recon.training.stages import Arrays

_PATCH_COMPONENTS = 64


def fit_hoggles(
    corpus: Corpus, vocabulary: np.ndarray, geometry: Geometry, recipe: HogglesRecipe, seed: int
) -> Arrays:
    """The arrays of a `Hoggles`.

    Only centroids are ever inverted, so each word is paired with the mean of its patches.
    """
    patches, seen = _mean_patches(corpus, len(vocabulary), geometry)
    mean = np.average(patches, axis=0, weights=seen)
    dictionary = PairedDictionary(
        vocabulary, (patches - mean) * (seen > 0)[:, None], seen, recipe, seed
    )
    codes = dictionary.codes
    chosen = np.argsort(-np.abs(codes), axis=1, kind="stable")[:, : recipe.nonzero]
    return {
        "atoms": dictionary.picture_atoms.reshape(-1, geometry.window, geometry.window).astype(
            np.float16
        ),
        "chosen": chosen.astype(np.uint16),
        "codes": np.take_along_axis(codes, chosen, axis=1).astype(np.float16),
        "mean": mean.reshape(geometry.window, geometry.window).astype(np.float32),
    }


class PairedDictionary:
    """Atoms for features and for pictures, such that a pair shares one sparse code.

    Rows of `features` and of zero-mean `pictures` are pairs, and `weights` says how far to trust
    each. `codes` holds the rows' own codes, found from their features alone.
    """

    def __init__(
        self,
        features: np.ndarray,
        pictures: np.ndarray,
        weights: np.ndarray,
        recipe: HogglesRecipe,
        seed: int,
    ) -> None:
        self._centre = features.mean(axis=0, dtype=np.float64)
        self._size = _typical_length(features - self._centre)
        inputs = (features - self._centre) / self._size
        # The pictures' main directions are enough to shape the atoms, and far quicker.
        axes = np.linalg.eigh(pictures.T @ pictures)[1][:, -_PATCH_COMPONENTS:]
        pairs = np.hstack([inputs, 0.5 * pictures @ axes / _typical_length(pictures)])
        rng = np.random.default_rng(seed)
        atoms = min(recipe.atoms, len(pairs))
        learner = MiniBatchDictionaryLearning(
            atoms, alpha=0.1, max_iter=2, fit_algorithm="cd", transform_max_iter=20,
            dict_init=rng.permutation(pairs)[:atoms], random_state=seed,
        )  # fmt: skip
        with ignore_warnings():  # rough codes are enough while learning
            feature_atoms = learner.fit(pairs).components_[:, : inputs.shape[1]]
        lengths = np.linalg.norm(feature_atoms, axis=1, keepdims=True)
        self._atoms = feature_atoms / np.maximum(lengths, 1e-12)
        self._nonzero = min(recipe.nonzero, *self._atoms.shape)
        self.codes = self.encode(features)
        # At run time codes come from features alone, so fit the picture atoms to those codes.
        weighted = self.codes.T * (weights / weights.mean())
        self.picture_atoms = np.linalg.solve(
            weighted @ self.codes + 0.05 * np.eye(atoms), weighted @ pictures
        )

    def encode(self, features: np.ndarray) -> np.ndarray:
        """(rows, atoms) sparse codes, by orthogonal matching pursuit."""
        targets = self._atoms @ ((features - self._centre) / self._size).T
        with ignore_warnings():  # an exact fit ends the pursuit early
            codes = orthogonal_mp_gram(
                self._atoms @ self._atoms.T, targets, n_nonzero_coefs=self._nonzero
            )
        return codes.reshape(len(self._atoms), -1).T


def _typical_length(rows: np.ndarray) -> float:
    return float(np.sqrt(np.square(rows).sum(axis=1).mean())) or 1.0


def _mean_patches(
    corpus: Corpus, n_words: int, geometry: Geometry
) -> tuple[np.ndarray, np.ndarray]:
    """Each word's mean patch over the first two views of every image, and how many it had."""
    size, step = geometry.window, geometry.step
    sums, seen = np.zeros((n_words, size * size)), np.zeros(n_words)
    views = min(2, corpus.pixels.shape[1])
    chunk = max(1, 20_000_000 // (views * geometry.sites * size * size))
    for start in range(0, len(corpus.words), chunk):
        words = corpus.words[start : start + chunk, :views].ravel()
        windows = sliding_window_view(
            corpus.pixels[start : start + chunk, :views], (size, size), (2, 3)
        )
        patches = windows[:, :, ::step, ::step].astype(np.float32).reshape(len(words), -1)
        owner = sparse.csr_array(
            (np.ones(len(words), np.float32), (words, np.arange(len(words)))), (n_words, len(words))
        )
        sums += owner @ patches
        seen += np.bincount(words, minlength=n_words)
    return sums / (255 * np.maximum(seen, 1))[:, None], seen
