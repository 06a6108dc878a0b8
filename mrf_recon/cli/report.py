"""Write one web page that shows what these images' features, or these histograms, give away."""

import logging
from argparse import ArgumentParser, Namespace

from mrf_recon._utils.outputs import check_output
from mrf_recon.applications.report import report
from mrf_recon.cli import options as shared


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", help="images, histogram files, or folders of either")
    parser.add_argument("-o", "--output", default="report.html", help="default: report.html")
    parser.add_argument(
        "--searches", type=shared.positive, default=4, metavar="N", help="for each (default: 4)"
    )
    shared.add_reconstruction(parser)
    shared.add_form(parser)
    shared.add_reading(parser)


def run(options: Namespace) -> int:
    check_output(options.output, "web page", *options.inputs, *shared.inputs(options))
    errors = report(
        options.inputs, options.output, searches=options.searches, index_base=options.index_base,
        key=options.key, progress=not options.quiet, **shared.reconstruction(options),
    )  # fmt: skip
    for error in errors:
        logging.getLogger("mrf_recon").warning("%s", error)
    print(f"wrote {options.output}")
    return int(bool(errors))
