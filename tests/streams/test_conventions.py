"""The field's streams and splits: rotations, given tasks, unequal groups and given pools."""

import dataclasses

import jax
import numpy as np
import pytest
from PIL import Image

from jaxcl import InputError, data, streams
from tests.drawing import are_fresh, built, description, planned


def real(ids):
    return set(ids[ids >= 0].tolist())


def points(labels, seed=0):
    return np.random.default_rng(seed).normal(size=(len(labels), 6)), np.array(labels)


@pytest.mark.parametrize("shape", [(9, 9), (8, 12, 3)])
@pytest.mark.parametrize("angle", [0, 23, 90, 161.5])
def test_rotation_is_pillows(shape, angle):
    x = np.random.default_rng(0).integers(1, 256, (21, *shape), np.uint8)
    stream = streams.rotated(data.from_arrays(x, np.arange(21) % 2), 1, angles=[angle])
    expected = [np.array(Image.fromarray(x[i]).rotate(angle)) for i in planned(stream).sample[0]]
    np.testing.assert_array_equal(built(stream, 0).sample.x, expected)
    assert built(stream, 0).sample.x.dtype == np.uint8


def test_random_angles_fill_half_a_turn(digits):
    # The pixel at the top comes from the right half, for any angle from 0 to 180 degrees.
    keys = jax.random.split(jax.random.key(0), 200)
    sources = jax.vmap(streams.rotated(digits, 1).draw_description, (0, None))(keys, 0)[:, 8 + 3]
    rows, columns = np.divmod(sources, 8)
    assert columns.min() >= 3
    assert rows.min() == 1
    assert rows.max() == 6


def test_groups_may_differ_in_size(digits):
    stream = streams.classes(digits, classes_per_task=[4, 2], incremental="class")
    assert [list(group) for group in stream.groups] == [[0, 1, 2, 3], [4, 5], [6, 7], [8, 9]]
    plan = planned(stream)
    assert [description(stream, task)["active"].sum() for task in range(4)] == [4, 6, 8, 10]
    assert [set(digits.y[list(real(ids))]) for ids in plan.train] == list(map(set, stream.groups))
    assert stream.identity["classes_per_task"] == [4, 2, 2, 2]


def test_the_official_test_split_is_tested_whole_and_never_trained_on(digits):
    official = dataclasses.replace(digits, test_ids=np.arange(1500, 1797, dtype=np.int32))
    for stream in (make(official, 5, official_test=True) for make in streams.STREAMS.values()):
        plan = planned(stream)
        assert real(plan.test) == set(range(1500, 1797))
        assert max(real(plan.train) | real(plan.sample)) < 1500
        assert len(stream.pools.train) == 1500 - 1797 // 7
    stream = streams.classes(official, official_test=True)
    assert built(stream, 0).test.mask.sum() == (digits.y[1500:] < 2).sum()


def test_any_pool_can_be_given_by_ids(digits):
    given = {"train_pool": range(1000), "test_pool": np.arange(1600, 1700), "reserve_pool": [1796]}
    stream = streams.permuted(digits, 1, **given)
    assert [set(pool.tolist()) for pool in stream.pools] == [
        set(range(1000)),
        {*range(1000, 1600), *range(1700, 1796)},
        set(range(1600, 1700)),
        {1796},
    ]
    assert "given by ids" in stream.outline.caveat
    other = streams.permuted(digits, 1, **given | {"reserve_pool": [1795]})
    assert stream.identity != other.identity
    assert len(str(stream.identity)) < 400
    tuned = streams.split(digits, 2, protocol="self", tuning_pool=range(50))
    assert sorted(tuned.pools.train) == list(range(50))


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (streams.permuted, {"official_test": True}, "no test split of its own"),
        (streams.permuted, {"official_test": True, "test_pool": 5}, "drop one"),
        (streams.permuted, {"test_pool": [1, 2], "bound_pool": [2, 3]}, "share 1 examples"),
        (streams.permuted, {"test_pool": [1, 1]}, "id 1 twice"),
        (streams.permuted, {"test_pool": [1797]}, "from 0 to 1796"),
        (streams.permuted, {"test_pool": [-1]}, "id -1"),
        (streams.permuted, {"test_pool": np.ones(1797, bool)}, "flatnonzero"),
        (streams.permuted, {"train_pool": 100}, "lists ids"),
        (streams.permuted, {"train_pool": range(1797)}, "0 outside the pools"),
        (streams.rotated, {"angles": [1]}, "each of the 2 tasks"),
        (streams.classes, {"classes_per_task": [4, 2], "incremental": "domain"}, "one size"),
        (streams.classes, {"classes_per_task": [11, 2]}, "11 and then 2"),
        (streams.classes, {"classes_per_task": []}, "classes_per_task"),
        (streams.classes, {"test_pool": [0]}, "no example of task 2"),
    ],
)
def test_bad_options_are_named(digits, make, options, message):
    with pytest.raises(InputError, match=message):
        make(digits, 2, **options)


@pytest.mark.parametrize(
    ("incremental", "masks", "heads"),
    [("task", ["110", "011"], 2), ("class", ["110", "111"], 1), ("domain", ["111", "111"], 1)],
)
def test_given_tasks_keep_their_examples_and_classes(incremental, masks, heads):
    tasks = [points([2, 10] * 35), points([30, 10] * 70, seed=1)]
    stream = streams.from_tasks(tasks, incremental=incremental)
    assert stream.dataset.class_names == ("2", "10", "30")
    assert stream.spec.heads == heads
    for number, (x, y) in enumerate(tasks):
        task = built(stream, number)
        assert "".join(map(str, np.int8(task.info.classes))) == masks[number]
        label_of = dict(zip(x[:, 0].astype(np.float32).tolist(), y, strict=True))
        for inputs, labels, mask in task[1:4]:
            found = [label_of[value] for value in inputs[mask, 0].tolist()]
            np.testing.assert_array_equal(found, np.array([2, 10, 30])[labels[mask]])
        assert task.train.mask.sum() == len(y) * 5 // 7


def test_given_tasks_may_be_data_sets_or_bring_their_test_examples():
    first = data.from_arrays(*points([0, 1] * 35), ["cat", "dog"], test_ids=range(60, 70))
    second = (*points(["dog", "emu"] * 30, seed=1), *points(["emu", "dog"] * 4, seed=2))
    stream = streams.from_tasks([first, second], official_test=True)
    assert stream.dataset.class_names == ("cat", "dog", "emu")
    assert list(map(real, planned(stream).test)) == [set(range(60, 70)), set(range(130, 138))]


@pytest.mark.parametrize("scope", ["current", "seen"])
def test_views_of_the_same_examples_never_share_a_bound_example(digits, scope):
    random, x = np.random.default_rng(0), digits.x.reshape(1797, -1)
    views = [(x[:, random.permutation(64)], digits.y) for _ in range(4)]
    stream = streams.from_tasks(views, scope=scope)
    for each in (stream, stream.for_tuning()):
        plan = planned(each)
        assert are_fresh(plan.train % 1797, plan.sample % 1797)
    assert stream.sizes.sample == 256 // 4
    assert not stream.failed_premises
    tuned_on = streams.from_tasks(views[:1]).pools.train
    assert not np.isin(stream.pools.bound % 1797, tuned_on).any()


def test_tasks_that_share_some_permuted_examples_fail_and_coarse_ones_do_not(digits):
    random, x = np.random.default_rng(0), digits.x.reshape(1797, -1)
    subsets = (random.permutation(1797)[:600] for _ in range(3))
    tasks = [(x[ids][:, random.permutation(64)], digits.y[ids]) for ids in subsets]
    assert "hold the same examples" in streams.from_tasks(tasks).failed_premises[1]
    bits = [(random.integers(2, size=(600, 64)), y) for _, y in tasks]
    disjoint = [(x[start::3], digits.y[start::3]) for start in range(3)]
    assert not any(streams.from_tasks(each).failed_premises for each in (bits, disjoint))


def test_a_class_that_only_a_bound_example_shows_is_refused():
    tasks = [points([0, 1] * 35), points([2, 3] * 35, seed=1)]
    tasks[0][1][streams.from_tasks(tasks).pools.bound[0]] = 4
    with pytest.raises(InputError, match="task 1 has the class '4' only among its bound"):
        streams.from_tasks(tasks)


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([], "list of tasks"),
        (points([0, 1] * 9), "task 1 must be"),
        ([points([0, 1] * 9), (np.zeros((4, 6), np.uint8), [0, 1, 0, 1])], "task 2 has uint8"),
        ([(np.zeros((4, 6)), [0, 1])], "one label for each"),
        ([points([0, 0.5] * 9)], "whole numbers"),
        ([points([0, 1, -1] * 9)], "label -1"),
        ([points([0] * 20), points([1, 2] * 9, seed=1)], "task 1 has one class"),
    ],
)
def test_bad_tasks_are_named(tasks, message):
    with pytest.raises(InputError, match=message):
        streams.from_tasks(tasks)
