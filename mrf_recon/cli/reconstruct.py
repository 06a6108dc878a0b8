"""Turn one histogram into a picture, or many into a folder of pictures."""

import logging
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from mrf_recon._utils.files import check_output, find_files
from mrf_recon.api import reconstruct
from mrf_recon.batch import reconstruct_many
from mrf_recon.cli import options as shared
from mrf_recon.errors import InputError
from mrf_recon.features.images import SUFFIXES, image_format
from mrf_recon.formats.histograms.read import HISTOGRAM_SUFFIXES, Entry, read_histograms
from mrf_recon.inference.solution import Interrupted
from mrf_recon.models.cohesion import MISMATCH
from mrf_recon.models.model import Model, load_model

log = logging.getLogger("mrf_recon")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "histograms", nargs="+", type=Path, help="histogram files, or folders of them"
    )
    parser.add_argument("-o", "--output", required=True, help="a picture (out.png), or a folder")
    shared.add_reconstruction(parser)
    shared.add_histogram_form(parser)
    shared.add_workers(parser)


def run(options: Namespace) -> int:
    model = load_model(options.model)
    settings = shared.reconstruction(options, model) | shared.histogram_form(options, model)
    entries = _read(options, model)
    output = Path(options.output)
    is_folder = output.is_dir() or options.output.endswith(("/", os.sep))
    if not is_folder and (
        output.suffix.lower() in SUFFIXES or (len(entries) == 1 and output.suffix)
    ):
        if len(entries) > 1:
            raise InputError(f"there are {len(entries)} histograms, so -o must name a folder")
        return _one(entries[0].values, settings, options)
    items = reconstruct_many(
        entries, options.output, n_jobs=options.jobs, scheduler=options.scheduler,
        progress=not options.quiet, **settings,
    )  # fmt: skip
    for item in items:
        if item.error or not item.plausible:
            log.warning("%s: %s", item.name, item.error or MISMATCH)
    failed, resumed = sum(bool(item.error) for item in items), sum(item.resumed for item in items)
    print(
        f"{options.output}: {len(items) - failed - resumed} written, "
        f"{resumed} already there, {failed} failed"
    )
    return int(failed > 0)


def _read(options: Namespace, model: Model) -> list[Entry]:
    model.pyramid(options.pyramid)  # bad levels are no fault of any one file
    files = []  # each with the subfolders that lead to it, as a prefix for its pictures' names
    for given in options.histograms:
        found = find_files(given, HISTOGRAM_SUFFIXES, "histograms") if given.is_dir() else [given]
        files += [
            ("".join(f"{part}_" for part in path.relative_to(given).parts[:-1]), path)
            for path in found
        ]
    entries = []
    for prefix, path in files:
        try:
            if path.suffix.lower() in SUFFIXES:
                raise InputError(f"{path} is an image; make its histogram with 'mrf-recon encode'")
            rows = read_histograms(
                path, model, pyramid=options.pyramid, index_base=options.index_base, key=options.key
            )
        except InputError as error:
            if len(files) == 1:
                raise
            rows = [Entry(path.stem, error)]
        entries += [Entry(prefix + name, values) for name, values in rows]
    return entries


def _one(hist: Any, settings: dict[str, Any], options: Namespace) -> int:
    image_format(options.output)
    check_output(options.output)
    threads = options.jobs if options.jobs > 0 else None
    try:
        result = reconstruct(hist, threads=threads, progress=not options.quiet, **settings)
    except Interrupted as stop:
        result = stop.result
    result.save(options.output)
    solution = result.solution
    print(
        f"wrote {options.output}: energy {solution.energy:.1f} "
        f"in {solution.seconds:.1f} s ({solution.status})"
    )
    return 130 if solution.status == "interrupted" else 0
