"""Test sets, labels and classes that the user gives."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

from jaxcl import InputError, streams
from jaxcl.data import from_arrays, from_texts, load
from jaxcl.streams.roles import pool_order
from tests.drawing import built

RANDOM = np.random.default_rng(0)


def rows(count, classes=2):
    return RANDOM.normal(size=(count, 4)), RANDOM.integers(classes, size=count)


def used(stream):
    return {*stream.pools.train, *stream.pools.bound, *stream.pools.reserve}


@pytest.mark.parametrize("protocol", ["holdout", "online", "self", "paper"])
def test_a_given_test_set_is_the_test_pool_and_never_trains(protocol):
    (x, y), given = rows(700), set(range(500, 700))
    data = from_arrays(x, y, test_ids=sorted(given))
    for stream in (
        streams.from_tasks([(x[:500], y[:500], x[500:], y[500:])], protocol=protocol),
        streams.from_tasks([data], protocol=protocol),
        streams.split(data, 2, protocol=protocol),
        streams.classes(data, protocol=protocol),
    ):
        assert set(stream.pools.test) == given and used(stream) == set(range(500))


def test_it_never_trains_beside_another_test_pool():
    data = from_arrays(*rows(700), test_ids=range(500, 700))
    for pool in (50, range(50)):
        stream = streams.split(data, 2, test_pool=pool)
        assert len(stream.pools.test) == 50 and max(used(stream)) < 500


def test_a_task_without_a_test_set_gets_one():
    stream = streams.from_tasks([(*rows(350), *rows(100)), rows(700)])
    test = np.sort(stream.pools.test)
    assert test[:100].tolist() == list(range(350, 450)) and len(test) == 200
    assert not used(stream) & set(test)


def test_a_split_in_a_file_is_kept_unless_it_is_a_benchmarks(tmp_path):
    (x, y), (x_test, y_test) = rows(560), rows(140)
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    for in_memory in (True, False):
        data = load(tmp_path / "a.npz", in_memory=in_memory)
        assert used(streams.split(data, 1)) == set(range(560))
    pooled = streams.split(data, 1, official_test=False)
    assert pooled.pools.test.tolist() == pool_order(700)[:100].tolist()
    assert "official_test" not in pooled.identity and "pooled" in pooled.outline.notes[-1]


def test_one_test_set_may_serve_every_task_but_not_be_a_training_set():
    test, train = rows(200), rows(600)
    tasks = [(*rows(600), *test) for _ in range(3)]
    assert not streams.from_tasks(tasks, incremental="domain").failed_premises
    assert 1 in streams.from_tasks(tasks, official_test=False).failed_premises
    assert "copies" in streams.from_tasks([(*train, *train)]).failed_premises[1]


@pytest.mark.parametrize(("incremental", "rivals"), [("task", 2), ("class", 4)])
def test_only_a_class_incremental_task_meets_later_classes(incremental, rivals):
    stream = streams.from_tasks([rows(700), rows(700, 4)], incremental=incremental)
    first, last = (built(stream, task).info for task in (0, 1))
    assert first.as_of(last).classes.sum() == rivals


@pytest.mark.parametrize(
    "labels",
    [
        ["cat", np.nan, "dog"],
        np.array(["cat", None, "dog"]),
        np.array(["cat", " ", "dog"]),
        pd.Series(["cat", None, "dog"], dtype="string"),
        pd.Categorical(["cat", None, "dog"]),
        pd.array([0, None, 1], "Int64"),
        np.ma.array([0, 0, 1], mask=[0, 1, 0]),
    ],
)
def test_a_missing_label_is_no_class(labels):
    x = np.eye(3)
    for make in (
        lambda: from_arrays(x, labels),
        lambda: from_texts(["a", "b", "c"], labels),
        lambda: streams.from_tasks([(x, labels)]),
        lambda: streams.from_tasks([(x, ["cat", "dog", "cat"], x, labels)]),
    ):
        with pytest.raises(InputError, match="example 1 has no label"):
            make()


def test_a_label_is_the_name_that_was_given():
    x, forms = np.eye(4), [unicodedata.normalize(form, "café") for form in ("NFC", "NFD")]
    assert from_arrays(x, ["0389", "389", "none", "-1"]).class_names == (
        "-1",
        "0389",
        "389",
        "none",
    )
    assert from_arrays(x, [*forms, "tea", "tea"]).y.tolist() == [0, 0, 1, 1]
    with pytest.raises(InputError, match="label 'nan', which may be a class"):
        from_arrays(x, np.array([0, 1, np.nan, 1]).astype(str))
    assert from_arrays(x, ["EU", "NA"] * 2, ["NA", "EU"]).y.tolist() == [1, 0, 1, 0]
    with pytest.raises(InputError, match=r"label -1.*astype\(str\)"):
        from_arrays(x, [-1, 0, 1, 1])


def test_tasks_agree_on_numbers_of_any_type():
    (x, y), (other, z) = rows(70), rows(70)
    tasks = [(x, (y + 250_000.0).astype(object)), (other, z + 250_000)]
    assert streams.from_tasks(tasks).dataset.class_names == ("250000", "250001")


def test_a_benchmarks_files_are_pooled(digits_folder, tmp_path):
    for file in digits_folder.iterdir():
        for split in ("train", "t10k"):
            (tmp_path / file.name.replace("train", split)).write_bytes(file.read_bytes())
    data = load(tmp_path)
    assert len(data.test_ids) == 1797
    assert streams.split(data, 1).pools.test.tolist() == pool_order(3594)[:513].tolist()


def test_a_test_set_does_not_train_as_the_view_of_another_task():
    (x, y), other = rows(700), rows(700)[0]
    stream = streams.from_tasks(
        [(x, y), (other[:500], y[:500], other[500:], y[500:])], test_pool=50
    )
    assert max(used(stream)) < 1200


@pytest.mark.parametrize("incremental", ["task", "class"])
def test_one_test_set_for_all_classes_tests_each_task_on_its_own(incremental):
    (x, y), (x_test, y_test) = rows(600, 4), rows(200, 4)
    tasks = [(x[y // 2 == task], y[y // 2 == task], x_test, y_test) for task in (0, 1)]
    stream = streams.from_tasks(tasks, incremental=incremental)
    assert stream.describe(0, None).tolist() == [True, True, False, False]
    for task in (0, 1):
        tested = np.sort(stream.pools_for(task, stream.pools).test)
        np.testing.assert_allclose(stream.dataset.x[tested], x_test[y_test // 2 == task], 1e-6)
        assert stream.dataset.y[tested].tolist() == y_test[y_test // 2 == task].tolist()
    assert not stream.failed_premises


def test_a_test_split_may_hold_nearly_all_the_data():
    stream = streams.split(from_arrays(*rows(2000), test_ids=range(140, 2000)), 2)
    assert list(map(len, stream.pools)) == [120, 20, 1860, 0]


def test_the_notes_say_when_the_split_has_nothing_for_a_task():
    x, y = rows(600, 4)
    for ids, is_partial in (np.flatnonzero(y < 2)[:40], True), (range(40), False):
        notes = streams.classes(from_arrays(x, y, test_ids=ids)).outline.notes
        assert ("no example there" in notes[-1]) == is_partial
