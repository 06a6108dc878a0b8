"""Minimise an MRF from a UAI, QAPLIB or .dd file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from mrf_recon._utils.outputs import check_output, write_text
from mrf_recon.cli import options as shared
from mrf_recon.formats.problems.read import evidence_beside, read_mrf
from mrf_recon.inference.solution import Interrupted
from mrf_recon.inference.solve import solve


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="a .uai, .LG, .dat or .dd file, which may be .gz or .xz")
    parser.add_argument(
        "-o", "--output", help="a text file for the labels, from 0 (default: print them)"
    )
    parser.add_argument(
        "--evidence",
        metavar="FILE",
        default=True,
        help="for a UAI model (default: FILE.evid, if there is one)",
    )
    parser.add_argument(
        "--no-evidence",
        dest="evidence",
        action="store_false",
        default=True,
        help="ignore that file",
    )
    shared.add_solver(parser)


def run(options: Namespace) -> int:
    config = shared.solver_config(options)
    if options.output:
        evidence = options.evidence, evidence_beside(Path(options.file))
        check_output(options.output, "list of labels", options.file, options.config, *evidence)
    mrf = read_mrf(options.file, options.evidence)
    try:
        solution = solve(mrf, config, seed=options.seed, progress=not options.quiet)
    except Interrupted as stop:
        solution = stop.result
    labels = " ".join(map(str, solution.labels))
    if options.output:
        write_text(options.output, labels + "\n")
    lines = {
        "problem": mrf,
        "energy": f"{solution.energy:.15g}",
        "bound": f"{solution.lower_bound:.15g}",
        "gap": f"{solution.gap:.6g}",
        "time": f"{solution.seconds:.2f} s",
        "status": solution.status,
        "labels": f"wrote {options.output}" if options.output else labels,
    }
    print(*(f"{name:8}{value}" for name, value in lines.items()), sep="\n")
    return 130 if solution.status == "interrupted" else 0
