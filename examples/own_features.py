"""A bag-of-words pipeline of your own, in stock OpenCV and scikit-learn. It never uses mrf_recon.

Usage: python own_features.py TRAINING_FOLDER QUERY_FOLDER OUTPUT_FOLDER [WORDS]
Writes vocabulary.npy, and histograms.npy with an L1-normalised row for each query image.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from sklearn.cluster import MiniBatchKMeans

SIFT = cv2.SIFT_create()
KEYPOINTS = [
    cv2.KeyPoint(16 + 8 * col, 16 + 8 * row, 32 / 6, 0) for row in range(13) for col in range(13)
]


def images(folder):
    return sorted(
        p for p in Path(folder).rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png")
    )


def describe(path):
    grey = cv2.resize(
        cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), (128, 128), interpolation=cv2.INTER_AREA
    )
    return SIFT.compute(grey, KEYPOINTS)[1]


def main(training, queries, output, words=2000):
    paths = images(training)
    sample = np.concatenate([describe(path) for path in paths[:: 1 + len(paths) // 1500]])
    kmeans = MiniBatchKMeans(
        int(words), init="random", n_init=1, batch_size=8192, max_iter=15, random_state=0
    )
    kmeans.fit(sample)
    counts = np.array(
        [np.bincount(kmeans.predict(describe(p)), minlength=int(words)) for p in images(queries)]
    )
    Path(output).mkdir(parents=True, exist_ok=True)
    np.save(Path(output) / "vocabulary.npy", kmeans.cluster_centers_)
    np.save(Path(output) / "histograms.npy", counts / counts.sum(axis=1, keepdims=True))


if __name__ == "__main__":
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    main(*sys.argv[1:])
