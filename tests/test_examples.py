"""The examples run, and write what the docs say."""

import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY_RECIPE

import mrf_recon
from mrf_recon.inference.registry import SOLVERS

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    yield run
    SOLVERS.pop("polish_only", None)


@pytest.fixture(scope="module")
def tiny(corpus, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny.npz"
    recipe = TINY_RECIPE | {
        "geometry": {"height": 40, "width": 40, "window": 16},
        "retrievable": 80,
    }
    mrf_recon.train(corpus, path, recipe, n_jobs=1, progress=False)
    return path


@pytest.mark.parametrize(
    ("name", "arguments", "row"),
    [
        ("compare_solvers", [], "TRW-S bound"),
        ("optimisers", [], "counts, genetic"),
        ("ablation", [], "8 neighbours"),
        ("paper_comparison", [], "nearest corpus image"),
        ("agreement", ["--config", "hill_climb"], "not all"),
        ("vocabulary_size", ["--sizes", 16, "--steps", 2, "--config", "hill_climb"], "16"),
    ],
)
def test_an_experiment_writes_a_table_and_a_plot(name, arguments, row, example, tiny, tmp_path):
    example(name, "--limit", 1, "--model", tiny, "-o", tmp_path, *arguments)
    assert f"| {row}" in (tmp_path / f"{name}.md").read_text(encoding="utf-8")
    assert (tmp_path / f"{name}.png").stat().st_size


def test_the_uses_write_their_pictures(example, tiny, tmp_path):
    example("classifier", "--limit", 2, "--model", tiny, "-o", tmp_path)
    example("morph", "--steps", 3, "--config", "hill_climb", "-o", tmp_path)
    example("report", "--limit", 1, "--config", "hill_climb", "-o", tmp_path)
    written = {path.name for path in tmp_path.iterdir()}
    assert written == {"classifier.png", "morph.gif", "morph.png", "report.html"}


def test_the_tutorials_own_histograms_are_understood(example, corpus, tmp_path):
    shutil.copytree(corpus / "camera", tmp_path / "queries")
    example("own_features", corpus, tmp_path / "queries", tmp_path, 100)
    recipe = {"base": "paper", "views": {"count": 1}, "hoggles": {"atoms": 20}}
    vocabulary = tmp_path / "vocabulary.npy"
    model = mrf_recon.train(corpus, None, recipe, vocabulary=vocabulary, n_jobs=1, progress=False)
    result = mrf_recon.reconstruct(np.load(tmp_path / "histograms.npy")[0], model, "hill_climb")
    assert sorted(result.words.ravel()) == sorted(model.words(corpus / "camera" / "0.png").ravel())
