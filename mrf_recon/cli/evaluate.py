"""Rebuild a folder's images from their histograms, and score the results."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mrf_recon._utils.files import check_output, write_text
from mrf_recon.cli import options as shared
from mrf_recon.evaluation.samples import named_images
from mrf_recon.evaluation.scoring import format_table, load_cases, mean_scores, score_case
from mrf_recon.evaluation.sheets import contact_sheet
from mrf_recon.features.images import save_picture
from mrf_recon.models.model import load_model

_MOST_ON_SHEET = 200


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", help="searched for images at any depth")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("evaluation"),
        help="writes OUTPUT.json and the contact sheet OUTPUT.png (default: evaluation)",
    )  # fmt: skip
    parser.add_argument(
        "--limit", type=shared.positive, metavar="N", help="use N evenly spaced images"
    )
    shared.add_reconstruction(parser)
    shared.add_pyramid(parser)


def run(options: Namespace) -> int:
    stem = options.output / "evaluation" if options.output.is_dir() else options.output
    stem = stem.with_suffix("") if stem.suffix.lower() in (".json", ".png") else stem
    model, images = load_model(options.model), named_images(options.folder, options.limit)
    for suffix in ("json", "png"):
        check_output(f"{stem}.{suffix}", *images.values())
    settings, rows = shared.reconstruction(options, model), {}
    columns: list[tuple[str, tuple[np.ndarray, ...]]] = []
    for case in tqdm(
        load_cases(model, images), total=len(images), unit="image", disable=options.quiet
    ):
        result, rows[case.name] = score_case(case, pyramid=options.pyramid, **settings)
        ceiling = model.render(case.words, options.renderer)
        rows[case.name]["XCORR, true grid"] = case.scores(ceiling)["XCORR"]
        if len(columns) < _MOST_ON_SHEET:
            columns.append((case.name, (case.original, result.image, ceiling)))
    means = mean_scores(list(rows.values()))
    record = settings | {
        "model": repr(model),
        "pyramid": options.pyramid,
        "mean": means,
        "images": rows,
    }
    write_text(f"{stem}.json", json.dumps(record, indent=1))
    save_picture(
        contact_sheet(columns, ("original", "reconstruction", "true\narrangement")), f"{stem}.png"
    )
    print(format_table({name: {f"mean of {len(rows)}": value} for name, value in means.items()}))
    print(f"wrote {stem}.json and {stem}.png")
    return int(len(rows) < len(images))
