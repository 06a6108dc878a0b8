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
from typing import Any, Unpack

import numpy as np
from PIL import Image
from tqdm import tqdm

from mrf_recon._utils.files import PathLike, find_files
from mrf_recon._utils.outputs import check_output, write_text
from mrf_recon.api import check_settings, rebuild
from mrf_recon.applications.agreement import agreement
from mrf_recon.errors import InputError
from mrf_recon.evaluation.scoring import Case
from mrf_recon.features.coding import Form
from mrf_recon.features.grid import GridFeatures
from mrf_recon.features.images import SUFFIXES, to_pillow
from mrf_recon.features.opaque import OpaqueFeatures
from mrf_recon.formats.histograms.read import HISTOGRAM_SUFFIXES, read_histograms
from mrf_recon.inference.registry import ConfigLike, read_config
from mrf_recon.models.loading import ModelLike, as_model
from mrf_recon.rendering.blend import resized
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
    index_base: int | None = None,
    key: str | None = None,
    progress: bool = True,
    **form: Unpack[Form],
) -> list[str]:
    """Write an HTML page for images, histogram files and folders of either.

    Each entry shows its best reconstruction and where `searches` independent searches agree; for
    an image, also the original and the scores. The most revealing come first. Unusable inputs are
    listed on the page, and their errors returned. The other parameters are those of
    `reconstruct` and `read_histograms`.

    >>> mrf_recon.report(["photos/", "stored.npy"], "report.html")
    """
    files = list(_files([inputs] if isinstance(inputs, str | os.PathLike) else inputs))
    check_output(output, "web page", model, config, *(path for _, path in files))
    model, settings = as_model(model).with_form(**form), read_config(config)
    check_settings(model, settings, renderer, seed)
    if isinstance(model.features, OpaqueFeatures) and searches != 4:
        raise InputError("this model draws straight from the vector, with no searches")
    if (key, index_base) != (None, None) and all(p.suffix.lower() in SUFFIXES for _, p in files):
        raise InputError("key and index_base apply only to files of histograms")
    subjects: list[tuple[str, Any]] = []
    errors: list[str] = []
    for name, path in files:
        try:
            if path.suffix.lower() in SUFFIXES:
                subjects.append((name, path))
            else:
                entries = read_histograms(path, model, index_base=index_base, key=key)
                subjects += [
                    (name if len(entries) == 1 else f"{name}: {e.name}", e.values) for e in entries
                ]
        except InputError as error:
            errors.append(_named(error, name, path))

    cards = []
    for name, subject in tqdm(subjects, desc="reconstructing", unit="image", disable=not progress):
        try:
            case = None
            if isinstance(subject, Path):
                grey = model.prepare(subject)
                words = model.words(grey) if isinstance(model.features, GridFeatures) else None
                case = Case(name, grey / 255, model.word_features.encode(grey), words)
            vector, share = case.vector if case else subject, None
            if isinstance(model.features, OpaqueFeatures):
                result = rebuild(model, model.evidence(vector))
            else:
                result, share = agreement(
                    vector, searches, model=model, config=settings, renderer=renderer, seed=seed
                )
            cards.append(_card(name, result, share, case))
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


def _card(name: str, result: Reconstruction, share: np.ndarray | None, case: Case | None) -> _Card:
    figures = [_figure(to_pillow(result.image), "reconstruction")]
    scores, recovered = {"confidence": f"{result.confidence:.2f}"}, result.confidence
    if share is not None:
        figures.append(
            _figure(to_pillow(_DISAGREE + share[:, :, None] * (_AGREE - _DISAGREE)), "agreement")
        )
        scores["all searches agree on"] = f"{(share == 1).mean():.0%} of sites"
    if case is not None:
        figures.insert(
            0, _figure(to_pillow(resized(case.original, result.image.shape)), "original")
        )
        measured = case.scores(result.image, result.words)
        scores = {
            k: f"{measured[k]:.2f}" for k in ("XCORR", "SSIM", "DC", "NC") if k in measured
        } | scores
        recovered = measured["XCORR"]
    listed = "".join(f"<div><dt>{key}</dt><dd>{value}</dd></div>" for key, value in scores.items())
    doubt = f'<p class="doubt">Unreliable: {html.escape(str(result.trust))}.</p>' * result.guessed
    if result.trust.coloured and not doubt:
        doubt = '<p class="doubt">Colours and fine detail are guesses.</p>'
    markup = (
        f"<article><h2>{html.escape(name)}</h2>{doubt}"
        f'<div class="figures">{"".join(figures)}</div><dl>{listed}</dl></article>'
    )
    return _Card((result.plausible is not False, case is not None, recovered), markup)


def _figure(picture: Image.Image, caption: str) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG")
    source = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    image = f'<img class="{caption}" alt="{caption}" src="{source}">'
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"
