"""Turn images into histograms."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mrf_recon._utils.files import check_output
from mrf_recon.api import encode
from mrf_recon.cli import options as shared
from mrf_recon.errors import InputError
from mrf_recon.features.images import find_images
from mrf_recon.formats.histograms.read import check_histogram_suffix, write_histograms
from mrf_recon.models.model import load_model


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("images", nargs="+", type=Path, help="image files or folders; one row each")
    parser.add_argument(
        "-o", "--output", required=True, help="a .npy, .csv, .tsv, .txt or .json file"
    )
    shared.add_model(parser)
    shared.add_pyramid(parser)


def run(options: Namespace) -> int:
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
    read: list[Path] = []
    for path in tqdm(paths, unit="image", disable=options.quiet or single):
        try:
            grey = model.prepare(path)
        except InputError as error:
            if len(paths) == 1:
                raise
            logging.getLogger("mrf_recon").warning("skipped %s", error)
            continue
        rows[len(read)] = encode(grey, model, pyramid=options.pyramid)
        read.append(path)
    if not read:
        raise InputError("none of the images could be read")
    write_histograms(rows[0] if single else rows[: len(read)], options.output)
    if not single:
        print(*(f"{row:04d}\t{path}" for row, path in enumerate(read)), sep="\n")
    print(f"wrote {options.output}")
    return int(len(read) < len(paths))
