import numpy as np
import pytest
from helpers import optimum, plain_energy, problems
from hypothesis import given

from mrf_recon import MRF, InputError, ScaledTables, solve


@given(problems())
def test_energy_is_the_plain_sum(mrf):
    labels = np.random.default_rng(0).integers(mrf.n_labels, size=mrf.n_sites)
    assert mrf.energy(labels) == pytest.approx(plain_energy(mrf, labels))


def test_integer_costs_are_exact_past_float32():
    mrf = MRF([[2**40, 0], [1, 0]], [(0, 1)], [[[2**30 + 1, 0], [0, 0]]])
    assert mrf.energy([0, 0]) == 2**40 + 2**30 + 2


def test_inputs_are_copied_whatever_their_layout():
    unary = np.asfortranarray(np.arange(6).reshape(3, 2))
    mrf = MRF(unary, np.array([[0, 1]], np.uint8), np.eye(2, dtype=int))
    unary[0, 0] = 99
    assert solve(mrf).energy == optimum(mrf) == 7


def test_sites_may_differ_in_their_number_of_labels():
    mrf = MRF([[0, 1], [3, 2, 1], [5]], [(0, 1), (2, 1)], [[[0, 0, 9], [0, 0, 0]], [[4, 4, 0]]])
    assert mrf.label_sizes.tolist() == [2, 3, 1]
    assert not mrf.feasible([2, 0, 0])
    assert solve(mrf).labels.tolist() == [1, 2, 0]


def test_scaled_tables_index_like_their_array():
    rng = np.random.default_rng(0)
    base, scales = rng.normal(size=(3, 3)), rng.normal(size=4)
    lazy, dense = ScaledTables(base, scales), scales[:, None, None] * base
    for key in (2, (1, 2, 0), ([0, 3], [1, 1], [2, 0]), slice(1, 3)):
        np.testing.assert_array_equal(lazy[key], dense[key])
    np.testing.assert_array_equal(np.asarray(lazy), dense)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": [(0, 3)]}, "out of range"),
        ({"edges": [(-1, 0)]}, "out of range"),
        ({"edges": [(1, 1)]}, "itself"),
        ({"edges": [(0.5, 1)]}, "whole"),
        ({"edges": [(0, 1, 2)]}, r"\(E, 2\)"),
        ({"unary": np.full((3, 2), np.nan)}, "NaN"),
        ({"unary": np.full((3, 2), -np.inf)}, "−inf"),
        ({"unary": np.zeros(3)}, "sites, labels"),
        ({"unary": [["a", "b"]] * 3}, "real numbers"),
        ({"pairwise": np.zeros((1, 3, 3))}, r"\(T, 2, 2\)"),
        ({"pairwise": np.zeros((2, 2, 2))}, "2 tables for 1 edges"),
        ({"pairwise": [np.zeros((1, 2))]}, "its table is 1×2"),
        ({"pairwise": [[[0, 1], [2]]]}, "rectangular"),
        ({"unary": [[0, [1, 2]]] * 3}, "rectangular"),
        ({"table_index": [1]}, "out of range"),
        ({"counts": [1, 1]}, "too few"),
        ({"counts": [2, 2]}, "at_most=True"),
        ({"counts": [4, -1]}, "negative"),
        ({"counts": [3]}, "shape"),
        ({"at_most": True}, "needs counts"),
    ],
)
def test_bad_problems_name_their_cause(change, message):
    good = {"unary": np.zeros((3, 2)), "edges": [(0, 1)], "pairwise": np.zeros((1, 2, 2))}
    with pytest.raises(InputError, match=message):
        MRF(**good | change)
