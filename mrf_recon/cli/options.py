"""Options that several commands share."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from mrf_recon.formats.histograms.read import read_idf
from mrf_recon.inference.registry import read_config
from mrf_recon.models.model import Model


def positive(text: str) -> int:
    """A whole number from 1 up."""
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def _levels(text: str) -> tuple[int, ...]:
    return tuple(positive(level) for level in re.split(r"[,\s]+", text.strip("()[], ")))


def add_model(parser: ArgumentParser) -> None:
    """--model"""
    parser.add_argument("--model", metavar="FILE", help="a model file (default: the bundled one)")


def add_pyramid(parser: ArgumentParser) -> None:
    """--pyramid"""
    parser.add_argument(
        "--pyramid", type=_levels, metavar="LEVELS", help="a spatial pyramid, such as 1,2,4"
    )


def add_solver(parser: ArgumentParser) -> None:
    """The choice of solver, and its shared options."""
    parser.add_argument(
        "--config", help="a solver, a preset (fast, thorough) or a TOML file (default: hybrid)"
    )
    parser.add_argument("--time-limit", type=float, metavar="SECONDS", help="for each search")
    parser.add_argument("--max-iter", type=positive, metavar="N", help="for each search")
    parser.add_argument("--no-polish", action="store_true", help="keep the solver's own labelling")
    parser.add_argument("--seed", type=int, default=0)


def add_reconstruction(parser: ArgumentParser) -> None:
    """The model, solver and renderer."""
    add_model(parser)
    add_solver(parser)
    parser.add_argument("--renderer", help="decoder (default) or hoggles")


def add_histogram_form(parser: ArgumentParser) -> None:
    """How to read histogram files."""
    add_pyramid(parser)
    parser.add_argument("--weighting", help="sqrt, tfidf or soft, if the values are not counts")
    parser.add_argument("--idf", metavar="FILE", help="the idf vector, for --weighting tfidf")
    parser.add_argument(
        "--index-base", type=int, choices=(0, 1), help="of word indices in libsvm files"
    )
    parser.add_argument("--key", help="the array to read, in a file that holds several")


def add_workers(parser: ArgumentParser) -> None:
    """Where parallel work runs."""
    parser.add_argument(
        "--jobs", type=int, default=-1, metavar="N", help="processes (default: every core)"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")


def solver_config(options: Namespace) -> dict[str, Any]:
    """The checked config, with the flags laid over it."""
    flags = {"time_limit": options.time_limit, "max_iter": options.max_iter}
    config = read_config(options.config) | {k: v for k, v in flags.items() if v is not None}
    return read_config(config | ({"polish": False} if options.no_polish else {}))


def reconstruction(options: Namespace, model: Model) -> dict[str, Any]:
    """The keyword arguments for the options of `add_reconstruction`."""
    renderer = model.renderer_name(options.renderer)
    return {
        "model": model,
        "config": solver_config(options),
        "renderer": renderer,
        "seed": options.seed,
    }


def histogram_form(options: Namespace, model: Model) -> dict[str, Any]:
    """The keyword arguments that say what a histogram's values are."""
    idf = options.idf and read_idf(options.idf, model.n_words)
    return {"pyramid": options.pyramid, "weighting": options.weighting, "idf": idf}
