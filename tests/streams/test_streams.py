import jax
import numpy as np
import pytest

from jaxcl import InputError, data, streams
from jaxcl.types import PADDING

KEY = jax.random.key(0)


def build(stream, number):
    plan = stream.plan(KEY, number, number + 1)
    arrays, loaded = stream.load(jax.tree.map(lambda leaf: leaf[None], plan))
    row = jax.tree.map(lambda leaf: leaf[0, 0], loaded)
    return jax.tree.map(lambda leaf: leaf[0], plan), stream.task(KEY, np.int32(number), arrays, row)


def ids(role):
    return role[role != PADDING].tolist()


@pytest.mark.parametrize("make", streams.STREAMS.values())
@pytest.mark.parametrize("roles", [{"protocol": "holdout"}, {"protocol": "self", "train": 5}])
def test_bound_test_and_reserve_examples_are_used_for_nothing_else(digits, make, roles):
    plan = make(digits, 8, reserve_pool=200, **roles).plan(KEY, 0, 8)
    once = ids(plan.sample) + ids(plan.reserve)
    assert len(once) == len(set(once))
    assert not set(once) & set(ids(plan.train))
    assert not set(ids(plan.test)) & set(once + ids(plan.train))


def test_mnist_sized_pools_are_the_same_for_every_seed():
    dataset = data.from_arrays(np.zeros((70_000, 1)), np.arange(70_000) % 10)
    stream = streams.permuted(dataset, 120)
    assert [len(pool) for pool in stream.pools] == [50_000, 10_000, 10_000, 0]
    assert stream.sizes == (50_000, 83, 2000, 0)
    assert streams.split(dataset, 120, protocol="self").sizes.sample == 500
    assert streams.split(dataset, 120, protocol="paper").sizes.sample == 60_000
    first, second = (stream.plan(jax.random.key(seed), 0, 1) for seed in (0, 1))
    assert set(ids(first.train)) == set(ids(second.train))
    assert ids(first.sample) != ids(second.sample)


def test_a_permutation_is_applied_alike_to_every_role_and_differs_between_tasks(digits):
    stream = streams.permuted(digits, 2)
    (plan, task), (other, _) = build(stream, 0), build(stream, 1)
    assert sorted(plan.extras) == list(range(64)) != plan.extras.tolist() != other.extras.tolist()
    for role in ("train", "sample", "test"):
        base, batch = getattr(plan, role), getattr(task, role)
        np.testing.assert_array_equal(
            batch.x.reshape(-1, 64), digits.x[base].reshape(-1, 64)[:, plan.extras]
        )
        np.testing.assert_array_equal(batch.y, digits.y[base])


def test_split_calls_half_of_the_digits_positive(digits):
    halves = []
    for number in range(2):
        plan, task = build(streams.split(digits, 2), number)
        positive = set(digits.y[plan.train][task.train.y == 1])
        assert len(positive) == 5
        np.testing.assert_array_equal(task.test.y, np.isin(digits.y[plan.test], list(positive)))
        halves.append(positive)
    assert halves[0] != halves[1]


@pytest.mark.parametrize(
    ("form", "labels", "active"),
    [("task", (7, 2), [2, 7]), ("class", (7, 2), [0, 2, 7, 9]), ("domain", (0, 1), [0, 1])],
)
def test_the_three_incremental_forms(digits, form, labels, active):
    stream = streams.classes(digits, incremental=form, class_order=[9, 0, 7, 2, 4, 5])
    plan, task = build(stream, 1)
    assert stream.tasks == 3
    assert np.flatnonzero(task.info.classes).tolist() == active
    base = digits.y[ids(plan.train)]
    assert len(base) == np.isin(digits.y[stream.pools.train], [7, 2]).sum()
    np.testing.assert_array_equal(task.train.y[task.train.mask], np.where(base == 7, *labels))
    np.testing.assert_array_equal(task.train.x[task.train.mask], digits.x[ids(plan.train)])


@pytest.mark.parametrize(
    ("make", "options", "cause"),
    [
        (streams.permuted, {"tasks": 300}, "300 × 1 fresh examples.*at most 256 tasks"),
        (streams.split, {"tasks": 10, "samples": 200, "protocol": "self"}, "at most 7 tasks"),
        (streams.split, {"tasks": 0}, "tasks must be"),
        (streams.split, {"tasks": 2, "protocol": "hold-out"}, "Did you mean 'holdout'"),
        (streams.split, {"tasks": 2, "train": 5000}, "Lower train"),
        (streams.split, {"tasks": 2, "test": 5000}, "Lower test"),
        (streams.split, {"tasks": 2, "bound_pool": 5000}, "too few"),
        (streams.split, {"tasks": 9, "reserve_pool": 5}, "raise reserve_pool"),
        (streams.classes, {"classes_per_task": 3}, "do not divide"),
        (streams.classes, {"class_order": [0, 10]}, "from 0 to 9"),
    ],
)
def test_impossible_streams_are_refused(digits, make, options, cause):
    with pytest.raises(InputError, match=cause):
        make(digits, **options)
