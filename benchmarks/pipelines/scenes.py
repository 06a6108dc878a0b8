"""Pictures unlike Caltech 101's, for checking the confidence. This never imports mrf_recon.

    python scenes.py PHOTOS OUTPUT

It writes the folders text, line_art, plain_grounds, panoramas and scikit_image below OUTPUT, for
make.py. Text and line art come from Matplotlib, whose fonts and styles training does not use.
"""

import codecs
import contextlib
import io
import sys
import textwrap
from pathlib import Path

import cv2
import matplotlib.pyplot as plt
import numpy as np
import skimage

COUNT = 50
FONTS = "DejaVu Sans", "DejaVu Serif", "DejaVu Sans Mono", "STIXGeneral"
SKIMAGE = (
    "astronaut.png brick.png camera.png cell.png chelsea.png clock_motion.png coffee.png coins.png "
    "grass.png gravel.png horse.png hubble_deep_field.jpg ihc.png moon.png motorcycle_left.png "
    "retina.jpg rocket.jpg"
)


def pixels(figure):
    figure.canvas.draw()
    grey = cv2.cvtColor(np.asarray(figure.canvas.buffer_rgba()), cv2.COLOR_RGBA2GRAY)
    plt.close(figure)
    return grey


def text(k, rng, photos):
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    words, points = codecs.decode(this.s, "rot13").split(), rng.uniform(7, 30)
    lines = textwrap.fill(" ".join(np.roll(words, 7 * k)), int(380 / points))
    figure = plt.figure(figsize=(3.2, 2.4), dpi=100)
    figure.text(0.04, 0.96, lines, size=points, family=FONTS[k % 4], va="top")
    return pixels(figure)


def line_art(k, rng, photos):
    figure, axes = plt.subplots(figsize=(3.2, 2.4), dpi=100)
    style = {"color": "black", "linewidth": rng.uniform(0.8, 2.5)}
    if k % 3 == 0:
        axes.plot(rng.normal(size=(rng.integers(5, 40), 2)).cumsum(axis=0), **style)
    elif k % 3 == 1:
        axes.bar(range(6), rng.random(6), fill=False, linewidth=style["linewidth"])
    else:
        photo = cv2.GaussianBlur(read(photos[k]), (0, 0), 3)
        axes.contour(photo[::-1], 2, colors="black", linewidths=style["linewidth"])
        axes.axis("off")
    return pixels(figure)


def plain_grounds(k, rng, photos):
    photo, ground = read(photos[k]), np.full((240, 320), rng.choice([255, 255, 200, 128, 0]), "u1")
    scale = rng.uniform(70, 150) / max(photo.shape)
    small = cv2.resize(photo, None, None, scale, scale, cv2.INTER_AREA)
    top, left = rng.integers(np.subtract(ground.shape, small.shape))
    ground[top : top + len(small), left : left + small.shape[1]] = small
    return ground


def panoramas(k, rng, photos):
    photo = read(photos[k])
    photo = cv2.resize(photo, None, None, *[320 / photo.shape[1]] * 2, cv2.INTER_CUBIC)
    height = min(int(rng.integers(80, 128)), len(photo))
    top = (len(photo) - height) // 2
    return photo[top : top + height]


def scikit_image(k, rng, photos):
    """Each photo whole, and then twice cropped."""
    names = SKIMAGE.split()
    photo = read(Path(skimage.data_dir, names[k % len(names)]))
    size = np.array(photo.shape) if k < len(names) else np.multiply(photo.shape, 0.7).astype(int)
    top, left = rng.integers(photo.shape - size + 1)
    return photo[top : top + size[0], left : left + size[1]]


def read(path):
    return cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)


def main(folder, output):
    photos = sorted(Path(folder).rglob("*.jpg"))[::2]
    for kind in (text, line_art, plain_grounds, panoramas, scikit_image):
        place, rng = Path(output, kind.__name__), np.random.default_rng(0)
        place.mkdir(parents=True, exist_ok=True)
        for k in range(COUNT):
            cv2.imwrite(str(place / f"{k:02d}.png"), kind(k, rng, photos))


if __name__ == "__main__":
    plt.switch_backend("agg")
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
