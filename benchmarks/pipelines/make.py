"""Other people's features, in stock OpenCV and scikit-learn. This never imports mrf_recon.

    python make.py TRAIN OUTPUT bundled_vocabulary.npy VAL TEST

For every other photo of TRAIN, and each photo of the other folders, it writes OUTPUT/SPLIT/photos,
the photos at 320 px or less, and OUTPUT/SPLIT/PIPELINE.npz, their vectors by name. The
vocabularies are OUTPUT/PIPELINE.npy.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from joblib import Parallel, delayed
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics import euclidean_distances, pairwise_distances_argmin


def load(path):
    grey = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    scale = 320 / max(grey.shape)
    return cv2.resize(grey, None, None, scale, scale, cv2.INTER_AREA) if scale < 1 else grey


def sift(grey, points):
    points, descriptors = cv2.SIFT_create().compute(grey, points)
    return np.array([p.pt[::-1] for p in points]) / grey.shape, descriptors


def dense(grey, sizes=(8,), step=8):
    rows, cols = (range(0, side, step) for side in grey.shape)
    return sift(grey, [cv2.KeyPoint(x, y, size) for size in sizes for y in rows for x in cols])


def paper_grid(grey, windows=(32,)):
    grey, at = cv2.resize(grey, (128, 128), interpolation=cv2.INTER_AREA), range(16, 113, 8)
    return sift(grey, [cv2.KeyPoint(x, y, w / 6, 0) for w in windows for y in at for x in at])


def detected(grey, detector, length):
    descriptors = detector.detectAndCompute(grey, None)[1]
    return None, np.zeros((0, length), np.uint8) if descriptors is None else descriptors


def orb_bits(grey):
    return None, np.unpackbits(detected(grey, cv2.ORB_create(), 32)[1], axis=1)


def histogram(places, descriptors, vocabulary, levels=(1,)):
    size = len(vocabulary)
    if not len(descriptors):
        return np.zeros(size)
    words, parts = pairwise_distances_argmin(np.float32(descriptors), vocabulary), []
    for level in levels:
        cells = 0 if level == 1 else (places * level).astype(int) @ (level, 1)
        parts.append(np.bincount(cells * size + words, minlength=level * level * size))
    return np.concatenate(parts) / (len(words) * len(levels))


def pyramid(places, descriptors, vocabulary):
    return histogram(places, descriptors, vocabulary, (1, 2, 4))


def vlad(places, descriptors, vocabulary):
    words, sums = pairwise_distances_argmin(descriptors, vocabulary), np.zeros(vocabulary.shape)
    np.add.at(sums, words, descriptors - vocabulary[words])
    roots = (np.sign(sums) * np.sqrt(np.abs(sums))).ravel()
    return roots / np.linalg.norm(roots)


def soft(places, descriptors, vocabulary):
    squares = euclidean_distances(descriptors, vocabulary, squared=True)
    words = np.argsort(squares, axis=1)[:, :5]
    near = np.take_along_axis(squares, words, axis=1)
    weights = np.exp((near[:, :1] - near) / (2 * 100.0**2))
    weights /= weights.sum(axis=1, keepdims=True)
    return np.bincount(words.ravel(), weights.ravel(), len(vocabulary)) / len(words)


SAMPLINGS = {
    "dense": dense,
    "scales": lambda grey: dense(grey, (4, 6, 8), 12),
    "small": lambda grey: dense(grey, (16 / 6,)),
    "keypoints": lambda grey: detected(grey, cv2.SIFT_create(), 128),
    "orb": orb_bits,
    "grid": paper_grid,
    "pooled": lambda grey: paper_grid(grey, (24, 32, 40)),
}
# Each pipeline's sampling, number of words (None: the bundled vocabulary) and coding.
TRAINED = {
    "dense": ("dense", 200, pyramid),
    "scales": ("scales", 1000, pyramid),
    "flat": ("dense", 200, histogram),
    "vlad": ("dense", 32, vlad),
    "keypoints": ("keypoints", 500, histogram),
    "orb": ("orb", 500, histogram),
}
PIPELINES = TRAINED | {
    "small": ("small", 200, pyramid),
    "flat1000": ("dense", 1000, histogram),
    "grid": ("grid", 2000, histogram),
    "pooled": ("pooled", None, histogram),
    "soft": ("grid", None, soft),
    "paper": ("grid", None, histogram),
}


def encode(path, copy, vocabularies):
    grey, found = load(path), {}
    copy.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(copy), grey)
    for sampling in {PIPELINES[name][0] for name in vocabularies}:
        found[sampling] = SAMPLINGS[sampling](grey)
    return {
        name: np.float32(PIPELINES[name][2](*found[PIPELINES[name][0]], vocabulary))
        for name, vocabulary in vocabularies.items()
    }


def learn(paths, sampling, words):
    paths = paths[:: max(1, len(paths) // (1000 if sampling == "grid" else 200))]
    found = Parallel(-1)(delayed(SAMPLINGS[sampling])(load(path)) for path in paths)
    kmeans = MiniBatchKMeans(words, init="random", n_init=1, batch_size=4096, random_state=0)
    return kmeans.fit(np.float32(np.concatenate([d for _, d in found]))).cluster_centers_


def main(train, output, bundled, *others):
    output, learned = Path(output), {}
    output.mkdir(parents=True, exist_ok=True)
    half = sorted(Path(train).rglob("*.jpg"))[::2]
    for sampling, words in {spec[:2] for spec in PIPELINES.values()}:
        learned[sampling, words] = learn(half, sampling, words) if words else np.load(bundled)
    vocabularies = {name: np.float32(learned[spec[:2]]) for name, spec in PIPELINES.items()}
    for name, vocabulary in vocabularies.items():
        np.save(output / f"{name}.npy", vocabulary)
    for folder in map(Path, (*others, train)):
        training = folder == Path(train)
        paths = half if training else sorted(folder.rglob("*.[jp][pn]g"))
        chosen = {name: vocabularies[name] for name in (TRAINED if training else PIPELINES)}
        names = [path.relative_to(folder).with_suffix(".png").as_posix() for path in paths]
        rows = Parallel(-1)(
            delayed(encode)(path, output / folder.name / "photos" / name, chosen)
            for path, name in zip(paths, names, strict=True)
        )
        for pipeline in chosen:
            vectors = {name: row[pipeline] for name, row in zip(names, rows, strict=True)}
            np.savez_compressed(output / folder.name / f"{pipeline}.npz", **vectors)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 3 else sys.exit(__doc__)
