"""Rebuild the sample photos from their histograms, on one sheet."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mrf_recon._utils.files import check_output
from mrf_recon.cli import options as shared
from mrf_recon.evaluation.samples import named_images
from mrf_recon.evaluation.scoring import load_cases, score_case
from mrf_recon.evaluation.sheets import contact_sheet
from mrf_recon.features.images import image_format, save_picture
from mrf_recon.models.model import load_model

_ROWS = ("original", "random\narrangement", "reconstruction", "true\narrangement")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", default="demo.png", help="default: demo.png")
    shared.add_reconstruction(parser)


def run(options: Namespace) -> None:
    image_format(options.output)
    check_output(options.output)
    model = load_model(options.model)
    settings, columns = shared.reconstruction(options, model), []
    for case in tqdm(
        list(load_cases(model, named_images(None))), unit="photo", disable=options.quiet
    ):
        result, scores = score_case(case, **settings)
        shuffled = np.random.default_rng(options.seed).permutation(case.words.ravel())
        chance, ceiling = (
            model.render(w.reshape(case.words.shape), options.renderer)
            for w in (shuffled, case.words)
        )
        title = f"{Path(case.name).stem.split('_')[0]}, NC {scores['NC']:.2f}"
        columns.append((title, (case.original, chance, result.image, ceiling)))
    save_picture(contact_sheet(columns, _ROWS), options.output)
    print(f"wrote {options.output}")
