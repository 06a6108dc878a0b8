"""Files that release 0.1.0 (commit 5042721) wrote from the sample photos, with what it computed."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import mrf_recon

OLD = Path(__file__).with_name("version1")
EXPECTED = dict(np.load(OLD / "expected.npz"))


@pytest.mark.parametrize("name", ["factored", "counts"])
def test_a_version_1_model_gives_the_same_energy_and_picture(name, photos, tmp_path):
    mrf_recon.load_model(OLD / f"{name}.npz").save(tmp_path / "again.npz")
    for path in (OLD / f"{name}.npz", tmp_path / "again.npz"):
        hist = mrf_recon.encode(photos["camera"], path)
        result = mrf_recon.reconstruct(hist, path, "hill_climb")
        np.testing.assert_array_equal(hist, EXPECTED[f"{name} hist"])
        np.testing.assert_array_equal(result.words, EXPECTED[f"{name} words"])
        np.testing.assert_allclose(result.image, EXPECTED[f"{name} image"], atol=1e-4)
        assert result.solution.energy == pytest.approx(EXPECTED[f"{name} energy"], rel=1e-5)
        assert 0 <= result.confidence <= 1


@pytest.mark.parametrize("name", ["factored", "counts", "bundled"])
def test_a_version_1_batch_resumes(name, tmp_path, caplog):
    folder, hist = shutil.copytree(OLD / name, tmp_path / name), EXPECTED[f"{name} hist"]
    (picture,) = folder.iterdir()
    before = picture.read_bytes()
    options = (
        {"config": "fast", "pyramid": (1, 2)}
        if name == "bundled"
        else {"config": "hill_climb", "model": OLD / f"{name}.npz"}
    )

    def run(**more):
        (item,) = mrf_recon.reconstruct_many(
            {"named otherwise" if name == "bundled" else picture.stem: hist},
            folder,
            n_jobs=1,
            progress=False,
            **options | more,
        )
        return item

    item = run()
    assert item.resumed
    assert "exact words" in caplog.text
    assert (
        np.bincount(item.result.words.ravel()).tolist() == np.trim_zeros(hist[:5000], "b").tolist()
    )
    assert 0 <= item.result.confidence <= 1
    assert "other settings" in run(seed=1).error
    assert picture.read_bytes() == before
    assert not run(overwrite=True).resumed
    assert picture.read_bytes() != before
    assert list(folder.glob("*.png")) == [picture]
