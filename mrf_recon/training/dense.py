"""The stages that train the network for any dense pipeline."""

import numpy as np

from mrf_recon._utils.parallel import Workers
from mrf_recon.models.model import Model
from mrf_recon.training.data.pages import draw_page
from mrf_recon.training.data.shelf import Shelved
from mrf_recon.training.networks.descent import Setup
from mrf_recon.training.networks.mean_field import fit_mean_field
from mrf_recon.training.recipe import Recipe
from mrf_recon.training.simulation.photos import Photos
from mrf_recon.training.simulation.simulator import Simulator, draw_families, learn_vocabularies
from mrf_recon.training.simulation.solved import SolvedPipelines
from mrf_recon.training.stages import Arrays, Stages, fingerprint

_PAGES_SHARE = 0.1  # of the scenes are text or line art


def train_network(
    model: Model,
    photos: Photos,
    recipe: Recipe,
    stages: Stages,
    key: str,
    workers: Workers,
    setup: Setup,
) -> Arrays:
    """The network's weights. `model` gives the energy that its searches minimise."""
    settings, convention = recipe.network, model.word_features.convention
    assert convention is not None
    pages = [Shelved.of(k, draw_page(k, recipe.seed)) for k in range(settings.pages)]
    photos = photos.mixed(Photos.of(pages, np.ones(len(pages)), setup.device), _PAGES_SHARE)

    families = draw_families(settings.vocabularies, settings.most_words, model.n_words, recipe.seed)
    key = fingerprint(key, families, settings.pages)
    learned = stages.run(
        "vocabularies", key, lambda: learn_vocabularies(photos, families, recipe.seed, setup.quiet)
    )
    vocabularies = [convention.plain(model.vocabulary), *learned.values()]
    simulator = Simulator(photos, families, vocabularies)

    # The solver runs on the processor's cores while the device trains.
    solved = SolvedPipelines(simulator, model, recipe.searches, recipe.seed, stages, key, workers)
    with solved:
        return fit_mean_field(simulator, solved, settings, setup)
