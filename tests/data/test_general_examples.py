"""Regression, sequences and dicts, in a data set and in the tasks that are joined from it."""

import numpy as np
import pytest

from jaxcl import InputError, streams
from jaxcl.data import from_arrays, from_texts
from jaxcl.data.history import SeenExamples


def numbers(random, count):
    x = random.normal(size=(count, 16))
    return x, x[:, 0] + random.normal(size=count)


def vectors(random, count):
    x = random.normal(size=(count, 16))
    return x, x[:, :3] + random.normal(size=(count, 3))


def tagged(random, count):
    is_real = np.arange(24) < random.integers(1, 25, (count, 1))
    tokens = random.integers(1, 50, (count, 24)) * is_real
    return tokens, np.where(is_real, tokens % 4, -1)


def dicts(random, count):
    tokens, tags = tagged(random, count)
    x = {"text": {"tokens": tokens, "mask": tokens > 0}, "age": random.normal(size=count)}
    return x, {"tags": tags, "score": random.normal(size=count)}


def picked(tree, ids):
    return {k: picked(v, ids) for k, v in tree.items()} if isinstance(tree, dict) else tree[ids]


@pytest.fixture(params=[numbers, vectors, tagged, dicts])
def draw(request):
    random = np.random.default_rng(0)
    return lambda count: request.param(random, count)


@pytest.mark.parametrize(("make", "outputs"), [(numbers, 1), (vectors, 3), (tagged, 4)])
def test_targets_keep_their_values_and_tell_the_outputs(make, outputs):
    x, y = make(np.random.default_rng(0), 50)
    data = from_arrays(x, y)
    assert data.outputs == outputs and not data.has_class_labels
    np.testing.assert_array_equal(data.y, y.astype(y.dtype.name[:-2] + "32"), strict=True)


def test_a_dict_keeps_the_kind_of_each_array():
    x, y = dicts(np.random.default_rng(0), 50)
    inputs, targets = from_arrays(x, y).rows(np.array([7, 3]))
    np.testing.assert_array_equal(inputs["text"]["tokens"], x["text"]["tokens"][[7, 3]])
    kinds = [*inputs["text"].values(), inputs["age"], *targets.values()]
    assert [a.dtype.name for a in kinds] == ["bool", "int32", "float32", "float32", "int32"]


def test_whole_numbers_are_classes_unless_a_regression_is_declared(caplog):
    x, stars = np.eye(6), np.array([1.0, 2, 5, 1, 2, 5])
    assert from_arrays(x, stars).class_names == ("1", "2", "5")
    random = np.random.default_rng(0)
    streams.from_tasks([(random.normal(size=(72, 4)), np.tile(stars, 12)) for _ in range(3)])
    assert caplog.text.count("regression=True") == 2
    for data in (
        from_arrays(x, stars.astype(int), regression=True),
        from_texts(list("abcdef"), stars, regression=True),
    ):
        np.testing.assert_array_equal(data.y, np.float32(stars), strict=True)
    assert from_arrays(x, stars[:, None] / 7).y.shape == (6, 1)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.arange(30) * 1e5, {}, "classes or measurements"),
        (np.r_[np.arange(29) % 3, 0.5], {}, "example 29 has the label 0.5"),
        (np.ones((30, 2)), {}, "classes or measurements"),
        (np.eye(30, dtype=int), {}, "one-hot"),
        (np.tile([0, 1, -100], (30, 1)), {}, "label -100"),
        ([[0, 1]] * 29 + [[0]], {}, "Pad sequences"),
        (np.r_[np.arange(29) / 7, np.inf], {}, "finite"),
        (np.r_[np.arange(29) / 7, np.nan], {}, "example 29 has no label"),
        (["a", "b"] * 15, {"regression": True}, "needs numbers"),
        ({"a": np.ones(30), "b": np.ones(29)}, {}, r"y\['b'\] has shape \(29,\)"),
        ({}, {}, "one row of x"),
    ],
)
def test_doubtful_or_bad_targets_are_named(y, options, message):
    x = np.eye(30)
    with pytest.raises(InputError, match=message):
        from_arrays(x, y, **options)
    with pytest.raises(InputError, match=message):
        streams.from_tasks([(x, y)], **options)


def test_tasks_must_agree_on_their_lengths_their_kind_and_their_parts():
    random = np.random.default_rng(0)
    (tokens, tags), (x, y) = tagged(random, 70), numbers(random, 70)
    for tasks, message in (
        ([(tokens, tags), (tokens[:, :9], tags[:, :9])], "Pad sequences to one length"),
        ([(x, y), (x, np.sign(y))], "regression=True"),
        ([({"a": x}, y), ({"b": x}, y)], r"task 2 has x\['b'\]"),
    ):
        with pytest.raises(InputError, match=message):
            streams.from_tasks(tasks)
    with pytest.raises(InputError, match="not one array of classes"):
        streams.from_tasks([(x, y)], incremental="class")


@pytest.mark.parametrize("make", [tagged, dicts])
@pytest.mark.parametrize("stream", ["classes", "split", "permuted", "rotated"])
def test_streams_that_have_no_meaning_for_them_are_refused_by_name(make, stream):
    data = from_arrays(*make(np.random.default_rng(0), 70))
    with pytest.raises(InputError, match=f"the stream {stream} .*from_tasks"):
        getattr(streams, stream)(data, 2)


def test_a_tagging_task_chooses_among_its_own_tags():
    (tokens, tags), (other, later) = (tagged(np.random.default_rng(n), 140) for n in range(2))
    later = np.where(later > 0, later + 3, later)
    stream = streams.from_tasks([(tokens, tags), (other, later)])
    np.testing.assert_array_equal(stream.dataset.y, np.concatenate([tags, later]))
    masks = [np.flatnonzero(stream.describe(task, None)).tolist() for task in range(2)]
    assert masks == [[0, 1, 2, 3], [0, 4, 5, 6]]


def test_honest_tasks_pass_and_keep_their_test_sets(draw):
    stream = streams.from_tasks([(*draw(700), *draw(50)), (*draw(700), *draw(50))])
    assert not stream.failed_premises
    assert sorted(stream.pools.test) == [*range(700, 750), *range(1450, 1500)]


def test_copies_are_found_unless_they_are_grouped(draw):
    ids = np.tile(np.arange(400), 2)
    x, y = (picked(tree, ids) for tree in draw(400))
    assert "copies" in streams.from_tasks([(x, y)]).failed_premises[1]
    assert not streams.from_tasks([from_arrays(x, y, groups=ids)]).failed_premises


def test_near_copies_are_found_in_a_regression_on_a_dict():
    random = np.random.default_rng(0)
    x = np.tile(random.normal(size=(200, 16)), (5, 1)) + 0.02 * random.normal(size=(1000, 16))
    stream = streams.from_tasks([({"a": x[:, :8], "b": x[:, 8:]}, x[:, 0])])
    assert "near copies" in stream.failed_premises[1]


def test_other_parts_do_not_hide_copied_images():
    random = np.random.default_rng(0)
    images = np.tile(random.integers(256, size=(100, 4, 4), dtype=np.uint8), (2, 1, 1))
    x, y = numbers(random, 200)
    assert "images are copies" in from_arrays({"image": images, "x": x}, y).failed_premises[1]


def test_views_share_their_roles_and_a_shuffled_view_fails(draw):
    x, y = draw(700)
    stream = streams.from_tasks([(x, y), (x, y)])
    assert not stream.failed_premises
    assert not np.isin(stream.pools.bound % 700, stream.pools.train % 700).any()
    order = np.random.default_rng(1).permutation(700)
    assert 1 in streams.from_tasks([(x, y), (picked(x, order), picked(y, order))]).failed_premises


def test_the_same_inputs_under_other_targets_are_not_fresh():
    x, y = numbers(np.random.default_rng(0), 700)
    assert 1 in streams.from_tasks([(x, y), (x, -y)]).failed_premises


def test_examples_that_were_tuned_on_are_known_in_another_order(draw):
    data = from_arrays(*draw(300))
    tuned_on, backwards = SeenExamples.of(data, np.arange(100)), data.take(np.arange(300)[::-1])
    assert tuned_on.overlaps(backwards, [np.arange(200, 300)])
    assert not tuned_on.overlaps(data, [np.arange(100, 300)])
