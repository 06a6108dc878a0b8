"""Describe a model, and list the solvers and presets."""

from argparse import ArgumentParser, Namespace

from mrf_recon._utils.files import presets
from mrf_recon.cli import options as shared
from mrf_recon.inference.registry import SOLVERS
from mrf_recon.models.model import BUNDLED, load_model


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", help="a model file (default: the bundled one)")
    shared.add_model(parser)


def run(options: Namespace) -> None:
    path = options.file or options.model
    model = load_model(path)
    geometry, weights = model.geometry, model.weights
    lines = {
        "model": path or BUNDLED,
        "descriptor": f"{model.features.descriptor.convention}, {model.vocabulary.shape[1]} values",
        "image": f"{geometry.height} x {geometry.width} px, "
        f"a {geometry.window} px window every {geometry.step} px",
        "histogram": f"{model.n_words} words, summing to {geometry.sites} "
        f"({geometry.shape[0]} x {geometry.shape[1]} sites)",
        "weights": ", ".join(f"{name} {value:g}" for name, value in weights.items()),
        "renderers": ", ".join(model.renderers),
        "trained on": f"{model.info.get('images')} images, {model.info.get('views')} views of each",
        "solvers": ", ".join(SOLVERS),
        "presets": ", ".join(name for name in presets("inference") if name not in SOLVERS),
        "recipes": ", ".join(presets("models")),
    }
    print(*(f"{name:12}{value}" for name, value in lines.items()), sep="\n")
