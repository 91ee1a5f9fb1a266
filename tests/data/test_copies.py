import dataclasses

import numpy as np
import pytest

from experiments.copies import COPYING, FINE, HONEST, false_alarms, misses
from jaxcl.data import Dataset, from_arrays, load
from tests.data.samples import pixels

RANDOM = np.random.RandomState(0)
X, Y = RANDOM.randn(300, 3).astype(np.float32), RANDOM.randint(2, size=300)
TWICE = np.tile(np.arange(300), 2)
FAILED = {1: "300 of 600 rows are exact copies of others"}


@pytest.mark.parametrize("name", HONEST)
def test_repeats_and_neighbours_that_chance_explains_pass(name):
    assert [false_alarms(HONEST[name], rows, 2) for rows in (200, 1000)] == [0, 0]


@pytest.mark.parametrize("name", FINE)
def test_copies_are_found_at_any_width(name):
    assert [misses(FINE[name], copying, 1000, 1) for copying in COPYING] == [0] * len(COPYING)


def test_coarse_rows_pasted_whole_are_found_by_their_counts():
    x = np.random.RandomState(1).randint(2, size=(300, 9))
    assert from_arrays(x, Y).failed_premises == {}
    assert 1 in from_arrays(x[TWICE], Y[TWICE]).failed_premises


def test_a_small_support_passes_if_its_labels_are_drawn_anew():
    random = np.random.RandomState(1)
    ids = random.randint(100, size=1000)
    assert from_arrays(X[ids], Y[ids] ^ (random.rand(1000) < 0.1)).failed_premises == {}
    assert 1 in from_arrays(X[ids], Y[ids]).failed_premises


def test_a_column_of_ids_hides_no_copies():
    x = np.column_stack([X[TWICE], np.random.RandomState(1).permutation(600)])
    assert "but for an id or a time" in from_arrays(x, Y[TWICE]).failed_premises[1]


def test_few_copies_fail_if_they_fill_a_rare_class():
    images, y = pixels(2000, 4, 4), np.arange(2000) < 20
    images[10:20] = images[:10]
    assert "10 of the data set's 2,000" in from_arrays(images, y).failed_premises[1]
    assert from_arrays(images, np.arange(2000) % 2).failed_premises == {}


def test_every_way_to_make_a_data_set_is_checked(tmp_path):
    x, y = X[TWICE], Y[TWICE]
    np.save(tmp_path / "x.npy", x.astype(float))
    np.savez(tmp_path / "a.npz", x_train=X, y_train=Y, x_test=X, y_test=Y)
    made = [
        from_arrays(np.load(tmp_path / "x.npy", mmap_mode="r"), y),
        Dataset(x, y, ("a", "b")),
        dataclasses.replace(from_arrays(X, Y), x=x, y=y),
        load(tmp_path / "a.npz"),
        load(tmp_path / "a.npz", in_memory=False),
    ]
    assert [dataset.failed_premises for dataset in made] == [FAILED] * len(made)
    assert load(tmp_path / "a.npz", in_memory=False, allow_repeats=True).failed_premises == {}


def test_allowing_repeats_lifts_nothing_else():
    allowed = from_arrays(X[TWICE], Y[TWICE], allow_repeats=True)
    assert allowed.failed_premises == {}
    others = {1: "a time series", 2: "tuned"}
    assert dataclasses.replace(allowed, failed_premises=others).failed_premises == others
