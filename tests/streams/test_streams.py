import json

import jax
import numpy as np
import pytest

from jaxcl import InputError, data, streams
from jaxcl.models.inputs import as_float
from jaxcl.types import PADDING
from tests.drawing import KEY, built, description, planned


def build(stream, number):
    return jax.tree.map(lambda ids: ids[0], planned(stream, KEY, [number])), built(stream, number)


def ids(role):
    return role[role != PADDING].tolist()


@pytest.mark.parametrize("make", [m for m in streams.STREAMS.values() if m != streams.blurry])
@pytest.mark.parametrize("roles", [{"protocol": "holdout"}, {"protocol": "self", "train": 5}])
def test_bound_test_and_reserve_examples_are_used_for_nothing_else(digits, make, roles):
    plan = planned(make(digits, 8, reserve_pool=200, **roles))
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
    first, second = (planned(stream, jax.random.key(seed), [0]) for seed in (0, 1))
    assert set(ids(first.train)) == set(ids(second.train))
    assert ids(first.sample) != ids(second.sample)


def test_a_permutation_is_applied_alike_to_every_role_and_differs_between_tasks(digits):
    stream = streams.permuted(digits, 2)
    plan, task = build(stream, 0)
    order, other = (description(stream, number) for number in (0, 1))
    assert sorted(order) == list(range(64)) != order.tolist() != other.tolist()
    for role in ("train", "sample", "test"):
        base, batch = getattr(plan, role), getattr(task, role)
        np.testing.assert_array_equal(
            batch.x.reshape(-1, 64), digits.x[base].reshape(-1, 64)[:, order]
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
        (streams.permuted, {"tasks": 900}, "900 × 1 fresh examples.*at most 256 tasks"),
        (streams.split, {"tasks": 10, "samples": 200, "protocol": "self"}, "at most 7 tasks"),
        (streams.split, {"tasks": 0}, "tasks must be"),
        (streams.split, {"tasks": 2, "protocol": "hold-out"}, "Did you mean 'holdout'"),
        (streams.split, {"tasks": 2, "train": 5000}, "Lower train"),
        (streams.split, {"tasks": 2, "test": 5000}, "Lower test"),
        (streams.split, {"tasks": 2, "bound_pool": 5000}, "too few"),
        (streams.split, {"tasks": 9, "reserve_pool": 5}, "raise reserve_pool"),
        (streams.classes, {"classes_per_task": 3}, "do not divide"),
        (streams.classes, {"class_order": [0, 10]}, "from 0 to 9"),
        (streams.classes, {"class_order": range(10**12)}, "from 0 to 9"),
        (streams.permuted, {"tasks": 10**9, "protocol": "paper"}, "limit of 1,000,000"),
    ],
)
def test_impossible_streams_are_refused(digits, make, options, cause):
    with pytest.raises(InputError, match=cause):
        make(digits, **options)


def labelled(y, classes=None):
    return data.from_arrays(np.random.RandomState(0).randn(len(y), 2), y, classes)


@pytest.mark.parametrize("roles", [{}, {"reserve_pool": 400}])
def test_classes_of_twenty_examples_give_every_task_its_share(roles):
    stream = streams.classes(labelled(np.arange(4000) // 20), **roles)
    assert (stream.sizes.sample, stream.sizes.test) == (5, 5)
    pooled = np.concatenate(stream.pools)
    assert sorted(pooled) == list(range(4000))
    plan = planned(stream)
    assert (plan.sample // 40 == np.arange(100)[:, None]).all()


def test_sharing_out_by_group_leaves_each_samples_labels_to_chance():
    stream = streams.classes(labelled(np.arange(40_000) // 20))
    ones = (stream.dataset.y[stream.pools.bound] % 2).reshape(1000, 5).sum(1)
    # Five of 40 examples, half of them ones: a hypergeometric count.
    assert ones.var() == pytest.approx(5 / 4 * 35 / 39, rel=0.15)


def test_a_rare_group_is_named_and_can_be_left_out_or_accepted():
    dataset = labelled(np.repeat(np.arange(6), [500, 500, 500, 500, 2, 2]))
    with pytest.raises(InputError, match=r"rare classes '4', '5' has 4 examples.*samples to 1"):
        streams.classes(dataset)
    assert streams.classes(dataset, samples=1).sizes.sample == 1
    assert streams.classes(dataset, class_order=[0, 4, 1, 5, 2, 3]).sizes.sample > 50


def test_a_class_with_no_example_gives_no_task_with_one_answer():
    dataset = labelled(np.arange(700) % 2 + 1, 4)
    keys = jax.random.split(KEY, 30)
    sides = jax.vmap(streams.split(dataset, 1).draw_description, (0, None))(keys, 0)
    assert (sides[:, 1] != sides[:, 2]).all()
    with pytest.raises(InputError, match="no example has the label '0'"):
        streams.classes(dataset)
    assert streams.classes(dataset, class_order=[1, 2]).tasks == 1


@pytest.mark.parametrize("order", [[4, 1], ["4", "1"]])
def test_class_order_lists_labels_as_they_were_given(order):
    y = np.arange(700) % 4 + 1
    stream = streams.classes(labelled(y), class_order=order)
    assert set(y[stream.ids(KEY, [0], "sample")[0]]) == {1, 4}
    assert stream.identity["class_order"] == [4, 1]


def test_loading_under_jit_leaves_the_stream_usable(digits):
    stream = streams.split(digits, 1)
    jax.make_jaxpr(stream.arrays)()
    np.testing.assert_array_equal(np.asarray(stream.arrays().examples[1]), digits.y)


@pytest.mark.parametrize(("last", "whole"), [(7, True), (2**24 + 1, False), (0.5, False)])
def test_a_memory_map_gives_what_its_array_gives(tmp_path, last, whole):
    x, y = np.append(np.arange(139), last).reshape(70, 2), np.arange(70) % 2
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "a.npz", x=x, y=y)
    first, *others = (
        streams.split(dataset, 1)
        for dataset in (
            data.from_arrays(x, y),
            data.from_arrays(np.load(tmp_path / "x.npy", mmap_mode="r"), y),
            data.load(tmp_path / "a.npz", in_memory=False),
        )
    )
    assert first.spec.whole_inputs == whole
    for other in others:
        assert other.spec.whole_inputs == whole
        np.testing.assert_array_equal(*(as_float(build(s, 0)[1].train.x) for s in (first, other)))


def test_identity_holds_the_options_that_were_changed(digits):
    assert streams.classes(digits).identity == {}
    assert streams.classes(digits, 5, class_order=range(10), test_pool=256).identity == {}
    assert streams.split(digits, 4, samples=64, train=9).identity == {"tasks": 4, "train": 9}
    options = {"tasks": 7, "incremental": "class", "classes_per_task": 3, "protocol": "self"}
    options |= {"class_order": [0, 1, 2, 3, 4, 5], "samples": 5, "reserve_pool": 90}
    assert streams.classes(digits, **options).identity == options


def test_a_subclass_is_told_apart_by_its_own_attributes(digits):
    class Shifted(streams.DatasetStream):
        unit = "pixel"

        def __init__(self, shifts):
            super().__init__(digits, np.int64(2))
            self.shifts, self.axes, self.function, self._cache = shifts, (1, 2), np.roll, 3

        def describe(self, number, random):
            return self.shifts[number]

        def transform(self, description, x, y):
            return x + description, y

    stream = Shifted(np.arange(2))
    identity = json.loads(json.dumps(stream.identity))
    assert identity.keys() == {"tasks", "unit", "shifts", "axes"}
    assert stream.fingerprint and stream.identity == identity != Shifted(np.ones(2, int)).identity
