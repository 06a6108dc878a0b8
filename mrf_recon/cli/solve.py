"""Minimise an MRF from a UAI, QAPLIB or .dd file, or find its marginals."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from mrf_recon._utils.outputs import check_output, write_text
from mrf_recon.cli import options as shared
from mrf_recon.errors import InputError
from mrf_recon.formats.problems.layouts import LAYOUTS
from mrf_recon.formats.problems.read import evidence_beside, read_mrf
from mrf_recon.formats.problems.write import map_answer, mar_answer, pr_answer
from mrf_recon.inference.mrf import MRF
from mrf_recon.inference.probabilities.marginals import marginals
from mrf_recon.inference.solution import Interrupted
from mrf_recon.inference.solve import solve

_Answer = tuple[str, dict[str, object]]  # the text, and the lines of a summary


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="a .uai, .LG, .dat or .dd file, which may be .gz or .xz")
    parser.add_argument(
        "-o", "--output", help="a text file for the answer; labels count from 0 (default: print it)"
    )
    parser.add_argument(
        "--task", type=str.upper, choices=("MAP", "MAR", "PR"),
        help="answer in the UAI competition's format: the best labelling, marginals or log10 Z",
    )  # fmt: skip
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
    parser.add_argument(
        "--layout",
        type=str.lower,
        choices=LAYOUTS,
        help="the order of a UAI table's entries (default: as the file shows)",
    )
    shared.add_solver(parser)


def run(options: Namespace) -> int:
    config, summing = shared.solver_config(options), options.task in ("MAR", "PR")
    if summing and (options.no_polish or options.seed):
        raise InputError(f"--no-polish and --seed can't apply to --task {options.task}")
    if summing and options.config and options.config.lower() not in ("exact", "lbp"):
        raise InputError(
            f"--config can't apply to --task {options.task}, unless it is exact or lbp"
        )
    if options.output:
        evidence = options.evidence, evidence_beside(Path(options.file))
        kind = f"{options.task} answer" if options.task else "list of labels"
        check_output(options.output, kind, options.file, options.config, *evidence)
    mrf = read_mrf(options.file, options.evidence, layout=options.layout)
    text, lines = _sums(mrf, options) if summing else _minimum(mrf, config, options)
    lines, name = {"problem": mrf, **lines}, "answer" if options.task else "labels"
    if options.output:
        write_text(options.output, text)
    if options.output or not options.task:
        lines[name] = f"wrote {options.output}" if options.output else text.strip()
    else:
        print(text, end="")
    summary = sys.stdout if name in lines else sys.stderr
    print(*(f"{name:8}{value}" for name, value in lines.items()), sep="\n", file=summary)
    return 130 if lines["status"] == "interrupted" else 0


def _minimum(mrf: MRF, config: dict[str, object], options: Namespace) -> _Answer:
    try:
        solution = solve(mrf, config, seed=options.seed, progress=not options.quiet)
    except Interrupted as stop:
        solution = stop.result
    labels = solution.labels
    return map_answer(labels) if options.task else " ".join(map(str, labels)) + "\n", {
        "energy": f"{solution.energy:.15g}",
        "bound": f"{solution.lower_bound:.15g}",
        "gap": f"{solution.gap:.6g}",
        "time": f"{solution.seconds:.2f} s",
        "status": solution.status,
    }


def _sums(mrf: MRF, options: Namespace) -> _Answer:
    exact = options.config and options.config.lower() == "exact"
    found = marginals(mrf, exact=exact, max_iter=options.max_iter, time_limit=options.time_limit)
    settled = "converged" if found.converged else "did NOT converge"
    text = (
        pr_answer(found.log_z) if options.task == "PR" else mar_answer(found.sites, mrf.label_sizes)
    )
    status = "exact" if found.exact else f"approximate: loopy BP, which {settled}"
    return text, {"ln Z": f"{found.log_z:.15g}", "status": status}
