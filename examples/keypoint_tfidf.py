"""SIFT keypoints with tf-idf, in stock OpenCV and scikit-learn. It never uses mrf_recon.

Usage: python keypoint_tfidf.py PHOTOS OUTPUT
Writes features.csv, with a row for each photo that starts with its name.
"""

import csv
import sys
from pathlib import Path

import cv2
import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.feature_extraction.text import TfidfTransformer

WORDS = 500

if len(sys.argv) != 3:
    sys.exit(__doc__)
photos, output = map(Path, sys.argv[1:])

sift, descriptors = cv2.SIFT_create(), {}
for path in sorted(photos.rglob("*")):
    if path.suffix.lower() in (".jpg", ".jpeg", ".png"):
        _, found = sift.detectAndCompute(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), None)
        if found is not None:
            descriptors[str(path)] = found

kmeans = MiniBatchKMeans(WORDS, batch_size=4096, random_state=0)
kmeans.fit(np.vstack(list(descriptors.values())))
counts = [np.bincount(kmeans.predict(d), minlength=WORDS) for d in descriptors.values()]
tfidf = TfidfTransformer().fit_transform(counts).toarray()

output.mkdir(parents=True, exist_ok=True)
with (output / "features.csv").open("w", newline="", encoding="utf-8") as file:
    csv.writer(file).writerows([name, *row] for name, row in zip(descriptors, tfidf, strict=True))
