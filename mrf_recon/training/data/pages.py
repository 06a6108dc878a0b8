"""Made-up pages of text and of line art, which collections of photos lack."""

import string

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

_LETTERS = list("eeeetttaaooiinnsshhrrdl" + string.ascii_lowercase)  # roughly as in English
_HERSHEY_FACES = 8
_HERSHEY_HEIGHT = 22  # px, at a scale of 1


def draw_page(number: int, seed: int) -> np.ndarray:
    """A uint8 grey page: text if `number` is even, else line art."""
    rng = np.random.default_rng([seed, number])
    longer, shorter = int(rng.integers(240, 321)), int(rng.integers(160, 281))
    size = (shorter, longer) if rng.random() < 0.7 else (longer, shorter)
    paper = 255 if rng.random() < 0.6 else int(rng.integers(170, 256))
    ink = 0 if rng.random() < 0.6 else int(rng.integers(0, 110))
    page = np.full(size, paper, np.uint8)
    return _line_art(page, ink, rng) if number % 2 else _text(page, ink, rng)


def _text(page: np.ndarray, ink: int, rng: np.random.Generator) -> np.ndarray:
    """Lines of random words, in one of OpenCV's faces or in Pillow's."""
    height = int(np.exp(rng.uniform(np.log(7), np.log(60))))
    pitch = round(height * rng.uniform(1.2, 2))
    left, top = (int(side * rng.random() ** 3 / 2) for side in page.shape[::-1])
    bottom = page.shape[0] - int(page.shape[0] * rng.random() ** 3 / 2)
    letters = max(int((page.shape[1] - left) / height * rng.uniform(0.8, 2.2)), 2)
    lines = {y: _words(letters, rng) for y in range(top + height, max(bottom, top + pitch), pitch)}
    if rng.random() < 0.5:
        face, weight = int(rng.integers(_HERSHEY_FACES)), 1 + int(rng.random() * height / 8)
        for y, line in lines.items():
            cv2.putText(page, line, (left, y), face, height / _HERSHEY_HEIGHT, ink, weight)
        return page
    picture, font = Image.fromarray(page), ImageFont.load_default(round(1.3 * height))
    for y, line in lines.items():
        ImageDraw.Draw(picture).text((left, y - height), line, ink, font)
    return np.array(picture)


def _words(letters: int, rng: np.random.Generator) -> str:
    words: list[str] = []
    while sum(map(len, words)) + len(words) < letters * rng.uniform(0.8, 1):
        word = "".join(rng.choice(_LETTERS, rng.integers(1, 9)))
        styles = [word, word.title(), word.upper(), str(rng.integers(10_000))]
        words.append(styles[rng.choice(4, p=[0.7, 0.15, 0.07, 0.08])])
    return " ".join(words)


def _line_art(page: np.ndarray, ink: int, rng: np.random.Generator) -> np.ndarray:
    """Lines, boxes, ellipses, polygons and curves, a few of them filled."""
    corner = np.array(page.shape[::-1])
    stroke = int(rng.integers(1, 5))
    style = cv2.LINE_AA if rng.random() < 0.6 else cv2.LINE_8
    for _ in range(int(np.exp(rng.uniform(np.log(2), np.log(30))))):
        centre, reach = corner * rng.uniform(0.1, 0.9, 2), corner * rng.uniform(0.04, 0.4, 2)
        kind = rng.choice(["line", "box", "ellipse", "polygon", "curve"])
        if kind == "box":
            outline = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]])
        elif kind == "ellipse":
            turns = np.linspace(0, 2 * np.pi, 60)
            outline = np.c_[np.cos(turns), np.sin(turns)]
            reach[1] = reach[rng.integers(2)]  # half of them are circles
        elif kind == "curve":
            along = np.linspace(-1, 1, 60)
            outline = np.c_[along, np.sin(along * rng.uniform(1, 9) + rng.uniform(0, 6))]
        else:
            outline = rng.uniform(-1.5, 1.5, (2 if kind == "line" else rng.integers(3, 7), 2))
        points = [np.rint(centre + reach * outline).astype(np.int32)]
        closed = kind not in ("line", "curve")
        if closed and rng.random() < 0.2:
            cv2.fillPoly(page, points, int(rng.integers(256)), style)
        cv2.polylines(page, points, closed, ink, stroke, style)
    return page
