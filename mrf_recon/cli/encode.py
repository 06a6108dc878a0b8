"""Turn images into histograms."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mrf_recon.cli import options as shared
from mrf_recon.features.images import find_images
from mrf_recon.files import check_output
from mrf_recon.formats.histograms import check_histogram_suffix, write_histograms
from mrf_recon.models.store import load_model
from mrf_recon.pipeline import encode


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", type=Path, help="image files or folders; one row each")
    parser.add_argument(
        "-o", "--output", required=True, help="a .npy, .csv, .tsv, .txt or .json file"
    )
    shared.add_model(parser)
    shared.add_pyramid(parser)


def run(options: Namespace) -> None:
    check_histogram_suffix(options.output)
    check_output(options.output, options.model)
    model = load_model(options.model)
    paths = [
        path
        for given in options.images
        for path in (find_images(given) if given.is_dir() else [given])
    ]
    single = len(options.images) == 1 and options.images[0].is_file()
    rows = np.empty((len(paths), model.pyramid(options.pyramid).length), np.int32)
    for row, path in enumerate(tqdm(paths, unit="image", disable=options.quiet or single)):
        rows[row] = encode(path, model, pyramid=options.pyramid)
    write_histograms(rows[0] if single else rows, options.output)
    if not single:
        print(*(f"{row:04d}\t{path}" for row, path in enumerate(paths)), sep="\n")
    print(f"wrote {options.output}")
