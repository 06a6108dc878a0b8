"""Learn a model from a folder of images. Run it again to resume after an interruption."""

from argparse import ArgumentParser, Namespace

from mrf_recon.cli import options as shared


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", help="searched for images at any depth")
    parser.add_argument("-o", "--output", required=True, help="the model file, such as model.npz")
    parser.add_argument(
        "--recipe", help="default, quick, paper, hog, bundled, bundled-gpu or a TOML file"
    )
    parser.add_argument(
        "--vocabulary", metavar="FILE", help="your centroids: .npy, .mat, .yml, .csv, .fvecs..."
    )
    parser.add_argument(
        "--grids", metavar="FOLDER", help="ready-made word grids, a .npy for each image"
    )
    parser.add_argument(
        "--stages", metavar="FOLDER", help="keep finished stages here, for other recipes"
    )
    parser.add_argument(
        "--keep",
        nargs="+",
        metavar="PART[=MODEL]",
        help="take these parts from the bundled model, or from MODEL, instead of learning them: "
        "potentials, locations, placer, hoggles, decoder, photo, network, confidence",
    )
    parser.add_argument("--device", help="cpu, cuda or cuda:N; by default a GPU if there is one")
    shared.add_features(parser)
    shared.add_form(parser)
    shared.add_reading(parser)
    shared.add_workers(parser)


def run(options: Namespace) -> int:
    from mrf_recon.training.train import train

    parts = (item.partition("=") for item in options.keep or [])
    keep = {part: model or None for part, _, model in parts}
    model = train(
        options.folder, options.output, options.recipe, vocabulary=options.vocabulary,
        grids=options.grids, stages=options.stages, n_jobs=options.jobs,
        scheduler=options.scheduler, progress=not options.quiet, features=options.features,
        keep=keep or None, device=options.device,
        index_base=options.index_base, key=options.key, **shared.form(options),
    )  # fmt: skip
    print(f"wrote {options.output}: {model}")
    return int("warning" in model.info)
