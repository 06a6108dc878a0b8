"""Write one web page that shows what these images' features, or these histograms, give away."""

import logging
from argparse import ArgumentParser, Namespace

from mrf_recon.applications.report import report
from mrf_recon.cli import options as shared
from mrf_recon.models.model import load_model


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", help="images, histogram files, or folders of either")
    parser.add_argument("-o", "--output", default="report.html", help="default: report.html")
    parser.add_argument(
        "--searches", type=shared.positive, default=4, metavar="N", help="for each (default: 4)"
    )
    shared.add_reconstruction(parser)
    shared.add_histogram_form(parser)


def run(options: Namespace) -> int:
    model = load_model(options.model)
    errors = report(
        options.inputs, options.output, searches=options.searches, index_base=options.index_base,
        key=options.key, progress=not options.quiet, **shared.reconstruction(options, model),
        **shared.histogram_form(options, model),
    )  # fmt: skip
    for error in errors:
        logging.getLogger("mrf_recon").warning("%s", error)
    print(f"wrote {options.output}")
    return int(bool(errors))
