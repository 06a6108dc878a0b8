"""Dense SIFT with a spatial pyramid, in stock OpenCV and scikit-learn. It never uses mrf_recon.

Usage: python dense_sift_pyramid.py PHOTOS OUTPUT
Writes vocabulary.npy, and features.npz with each photo's vector under its name.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from sklearn.cluster import MiniBatchKMeans

STEP, WORDS = 8, 200
sift = cv2.SIFT_create()


def dense_sift(path):
    img = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    h, w = img.shape
    keypoints = [cv2.KeyPoint(x, y, STEP) for y in range(0, h, STEP) for x in range(0, w, STEP)]
    keypoints, descriptors = sift.compute(img, keypoints)
    return np.array([kp.pt for kp in keypoints]) / (w, h), descriptors


def spatial_pyramid(xy, words):
    parts = []
    for cells, weight in ((1, 0.25), (2, 0.25), (4, 0.5)):
        col, row = (xy * cells).astype(int).T
        for i in range(cells):
            for j in range(cells):
                parts.append(weight * np.bincount(words[(row == i) & (col == j)], minlength=WORDS))
    hist = np.concatenate(parts)
    return hist / hist.sum()


if len(sys.argv) != 3:
    sys.exit(__doc__)
photos, output = map(Path, sys.argv[1:])
paths = sorted(p for p in photos.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg", ".png"))

sample = np.vstack([dense_sift(path)[1] for path in paths[:: 1 + len(paths) // 200]])
kmeans = MiniBatchKMeans(WORDS, batch_size=4096, random_state=0).fit(sample)

features = {}
for path in paths:
    xy, descriptors = dense_sift(path)
    features[path.relative_to(photos).as_posix()] = spatial_pyramid(xy, kmeans.predict(descriptors))

output.mkdir(parents=True, exist_ok=True)
np.save(output / "vocabulary.npy", kmeans.cluster_centers_)
np.savez_compressed(output / "features.npz", **features)
