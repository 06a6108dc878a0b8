"""One self-contained web page that shows what a set of features gives away."""

import base64
import html
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from mrf_recon._utils.files import PathLike, check_output, find_files, write_text
from mrf_recon.applications.agreement import agreement
from mrf_recon.errors import InputError
from mrf_recon.evaluation.metrics import grid_scores, image_scores
from mrf_recon.features.counts import check_weighting
from mrf_recon.features.images import SUFFIXES, to_pillow
from mrf_recon.features.pyramid import Levels
from mrf_recon.formats.histograms.read import HISTOGRAM_SUFFIXES, read_histograms
from mrf_recon.inference.registry import ConfigLike, read_config
from mrf_recon.models.cohesion import MISMATCH
from mrf_recon.models.model import Model, ModelLike, as_model
from mrf_recon.result import Reconstruction

_DISAGREE, _AGREE = np.array([1.0, 0.93, 0.8]), np.array([0.05, 0.3, 0.55])


@dataclass(frozen=True)
class _Card:
    rank: tuple[bool, bool, float]  # plausible, has an original, how much was recovered
    markup: str


def report(
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    model: ModelLike = None,
    config: ConfigLike = None,
    renderer: str | None = None,
    seed: int = 0,
    searches: int = 4,
    pyramid: Levels = None,
    weighting: str | None = None,
    idf: Any = None,
    index_base: int | None = None,
    key: str | None = None,
    progress: bool = True,
) -> list[str]:
    """Write an HTML page for images, histogram files and folders of either.

    Each entry shows its best reconstruction and where `searches` independent searches agree; for
    an image, also the original and the scores. The most revealing come first. Unusable inputs are
    listed on the page, and their errors returned. The other parameters are those of
    `reconstruct` and `read_histograms`.
    """
    model, settings = as_model(model), read_config(config)
    renderer, layout = model.renderer_name(renderer), model.pyramid(pyramid)
    check_weighting(weighting, idf, model.n_words)
    files = list(_files([inputs] if isinstance(inputs, str | os.PathLike) else inputs))
    check_output(output, *(path for _, path in files))
    subjects: list[tuple[str, Any]] = []
    errors: list[str] = []
    for name, path in files:
        try:
            if path.suffix.lower() in SUFFIXES:
                subjects.append((name, path))
            else:
                entries = read_histograms(
                    path, model, pyramid=pyramid, index_base=index_base, key=key
                )
                subjects += [
                    (name if len(entries) == 1 else f"{name}: {e.name}", e.values) for e in entries
                ]
        except InputError as error:
            errors.append(_named(error, name, path))

    solving: dict[str, Any] = {
        "model": model,
        "config": settings,
        "renderer": renderer,
        "seed": seed,
        "pyramid": pyramid,
    }
    cards = []
    for name, subject in tqdm(subjects, desc="reconstructing", unit="image", disable=not progress):
        try:
            if isinstance(subject, Path):
                original = model.prepare(subject)
                found = agreement(layout.histogram(model.words(original)), searches, **solving)
                cards.append(_card(name, *found, model, original))
            else:
                found = agreement(subject, searches, weighting=weighting, idf=idf, **solving)
                cards.append(_card(name, *found, model, None))
        except InputError as error:
            errors.append(_named(error, name, subject))
    if not cards:
        raise InputError(f"nothing could be reconstructed: {errors[0] if errors else 'no inputs'}")
    cards.sort(key=lambda card: card.rank, reverse=True)
    problems = "".join(f"<li>{html.escape(error)}</li>" for error in errors)
    page = Template(
        resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    )
    write_text(
        output,
        page.substitute(
            count=len(cards),
            searches=searches,
            model=html.escape(repr(model)),
            cards="\n".join(card.markup for card in cards),
            errors=f"<h2>Not reconstructed</h2><ul>{problems}</ul>" if errors else "",
        ),
    )
    return errors


def _files(inputs: Iterable[PathLike]) -> Iterable[tuple[str, Path]]:
    """Each file, under a name that does not reveal where the inputs are kept."""
    for given in map(Path, inputs):
        if not given.is_dir():
            yield given.name, given
            continue
        found = find_files(given, SUFFIXES | HISTOGRAM_SUFFIXES, "images or histograms")
        yield from ((path.relative_to(given).as_posix(), path) for path in found)


def _named(error: InputError, name: str, source: object) -> str:
    message = str(error)
    if isinstance(source, Path) and message.startswith(str(source)):
        return name + message.removeprefix(str(source))
    return f"{name}: {message}"


def _card(
    name: str, result: Reconstruction, share: np.ndarray, model: Model, original: np.ndarray | None
) -> _Card:
    colours = _DISAGREE + share[:, :, None] * (_AGREE - _DISAGREE)
    agreed = float((share == 1).mean())
    figures = [
        _figure(to_pillow(result.image), "reconstruction"),
        _figure(to_pillow(colours), "agreement"),
    ]
    scores, recovered = {"all searches agree on": f"{agreed:.0%} of sites"}, float(share.mean())
    if original is not None:
        figures.insert(0, _figure(Image.fromarray(original), "original"))
        measured = image_scores(result.image, original / 255) | grid_scores(
            result.words, model.words(original)
        )
        scores = {key: f"{measured[key]:.2f}" for key in ("XCORR", "SSIM", "DC", "NC")} | scores
        recovered = measured["XCORR"]
    listed = "".join(f"<div><dt>{key}</dt><dd>{value}</dd></div>" for key, value in scores.items())
    doubt = "" if result.plausible else f'<p class="doubt">Unreliable: {html.escape(MISMATCH)}.</p>'
    markup = (
        f"<article><h2>{html.escape(name)}</h2>{doubt}"
        f'<div class="figures">{"".join(figures)}</div><dl>{listed}</dl></article>'
    )
    return _Card((result.plausible, original is not None, recovered), markup)


def _figure(picture: Image.Image, caption: str) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    source = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    image = f'<img class="{caption}" alt="{caption}" src="{source}">'
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"
