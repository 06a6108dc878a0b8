import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from mrf_recon import InputError
from mrf_recon.features.geometry import Geometry
from mrf_recon.features.pyramid import Pyramid

K = 600
IDF = np.random.default_rng(0).uniform(1, 8, K)


def counts_of(values, geometry=None, **form):
    return Pyramid(geometry or Geometry(), K).counts(values, **form)[0]


@st.composite
def histograms(draw, total=169):
    rng = np.random.default_rng(draw(st.integers(0, 9999)))
    odds = rng.dirichlet(np.full(K, draw(st.sampled_from([1e-4, 1e-2, 1, 100]))))
    flat = draw(st.sampled_from([0, 0.6]))
    return rng.multinomial(total, (1 - flat) * odds + flat * np.eye(K)[7])


def l2(h):
    return normalize(h[None])[0]


FORMS = {
    "list": np.ndarray.tolist,
    "uint8": lambda h: h.astype(np.uint8),
    "float16": lambda h: h.astype(np.float16),
    "row": lambda h: h[None],
    "column": lambda h: h[:, None],
    "csr_matrix": sparse.csr_matrix,
    "csr row of an array": lambda h: sparse.csr_array(np.stack([h, h]))[0],
    "L1 float32": lambda h: (h / h.sum()).astype(np.float32),
    "L1 float16": lambda h: (h / h.sum()).astype(np.float16),
    "L2": l2,
    "L1 six decimals": lambda h: (h / h.sum()).round(6),
    "L2 six decimals": lambda h: l2(h).round(6),
    "L2 five digits": lambda h: np.array([float(f"{v:.5g}") for v in l2(h)]),
}


@pytest.mark.parametrize("form", FORMS)
@given(histograms())
def test_exact_forms_give_the_counts(form, hist):
    np.testing.assert_array_equal(counts_of(FORMS[form](hist)), hist)


@given(histograms(total=4096), st.sampled_from(["L1 six decimals", "L2 six decimals"]))
def test_six_decimals_are_enough_on_the_largest_grid(hist, form):
    np.testing.assert_array_equal(counts_of(FORMS[form](hist), Geometry(536, 536)), hist)


@given(histograms())
def test_weightings_are_undone(hist):
    tfidf = TfidfTransformer().fit(np.random.default_rng(0).poisson(0.2, (50, K)))
    for values, form in [
        (np.sqrt(hist), {"weighting": "sqrt"}),
        (np.sqrt(hist / 169).round(6), {"weighting": "SQRT"}),
        (tfidf.transform(hist[None]), {"weighting": "tf-idf", "idf": tfidf.idf_}),
        (l2(hist * IDF).round(6), {"weighting": "tfidf", "idf": IDF}),
        (hist + 1e-5, {"weighting": "soft"}),
    ]:
        np.testing.assert_array_equal(counts_of(values, **form), hist)


def test_soft_counts_stay_within_one_of_their_share():
    values = np.random.default_rng(0).dirichlet(np.full(K, 0.05))
    counts = counts_of(values, weighting="soft")
    assert counts.sum() == 169
    assert np.abs(counts - 169 * values).max() < 1


@given(st.sampled_from([168, 170, 196]).flatmap(histograms))
def test_another_total_is_never_rounded_to_ours(hist):
    if np.count_nonzero(hist) > 3:
        with pytest.raises(InputError, match="another size"):
            counts_of(hist / hist.sum())


GOOD = np.bincount(np.arange(169) // 2 + np.arange(169) // 50, minlength=K)


@pytest.mark.parametrize(
    ("values", "form", "message"),
    [
        (GOOD[:-1], {}, "length 599, but the model expects 600"),
        (np.tile(GOOD, 5), {}, r"pyramid=\(1, 2\)"),
        (np.stack([GOOD, GOOD]), {}, "reconstruct_many"),
        (2 * GOOD, {}, "sums to 338, but the model expects 169"),
        (np.eye(K, dtype=int)[3], {}, "sums to 1, but"),
        (-GOOD, {}, "negative"),
        (GOOD * np.nan, {}, "NaN"),
        (0 * GOOD, {}, "empty"),
        ([], {}, "length 0"),
        ("hist.npy", {}, "real numbers"),
        (None, {}, "real numbers"),
        (np.sqrt(GOOD), {}, "square-rooted, tf-idf or soft"),
        (GOOD * IDF, {}, "square-rooted, tf-idf or soft"),
        (GOOD, {"weighting": "sqrt"}, "may not be square-rooted"),
        (GOOD * IDF, {"weighting": "tfidf"}, "idf go together"),
        (GOOD * IDF, {"weighting": "tfidf", "idf": IDF[::-1]}, "another one"),
        (GOOD, {"weighting": "log"}, "valid: soft, sqrt, tfidf"),
    ],
)
def test_bad_histograms_name_their_cause(values, form, message):
    with pytest.raises(InputError, match=message):
        counts_of(values, **form)


def test_pyramids_may_be_weighted_or_normalised():
    layout = Pyramid(Geometry(), K, (1, 2, 4))
    cells = layout.histogram(np.random.default_rng(0).integers(60, size=169)).reshape(21, K)
    lazebnik = np.repeat([0.25, 0.25, 0.5], [1, 4, 16])[:, None]
    for values in (cells, cells.ravel(), l2((cells * lazebnik).ravel()), normalize(cells, "l1")):
        np.testing.assert_array_equal(layout.counts(values), cells[5:])
    np.testing.assert_array_equal(layout.counts(cells * lazebnik * 4), cells[5:])
    with pytest.raises(InputError, match="do not add up"):
        layout.counts(cells[[0, 1, 3, 2, *range(4, 21)]])
    for levels, message in [
        ((2, 3), "divide"),
        ((1, 16), "no site"),
        (2, "lists cells"),
        ((), "lists cells"),
    ]:
        with pytest.raises(InputError, match=message):
            Pyramid(Geometry(), K, levels)
