"""An order of the classes for each seed, over pools that are the same for all."""

import jax
import numpy as np
import pytest
from scipy.stats import chisquare

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.types import PADDING

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(4200, 2))
UNEVEN = jaxcl.data.from_arrays(X, RANDOM.choice(7, 4200, p=np.arange(3, 10) / 42))
BALANCED = jaxcl.data.from_arrays(X, np.arange(4200) % 7)


def seeded(data=UNEVEN, **options):
    options = {"classes_per_task": [3, 2], "incremental": "class", "class_order": "seed"} | options
    return streams.classes(data, **options)


def groups_of(stream, key):
    masks = [stream.description(key, task)["active"] for task in range(stream.tasks)]
    return [set(np.flatnonzero(row)) for row in np.diff(np.int8(masks), axis=0, prepend=0)]


@pytest.mark.parametrize(
    "make",
    [
        seeded,
        lambda: seeded(tasks=2, reserve_pool=300),
        lambda: seeded().for_tuning(),
        lambda: seeded(BALANCED, protocol="online"),
    ],
)
def test_each_task_has_fresh_examples_of_its_own_seeds_classes(make):
    stream, tasks = make(), range(make().tasks)
    for key in map(jax.random.key, range(3)):
        groups = groups_of(stream, key)
        assert list(map(len, groups)) == [3, 2, 2][: stream.tasks]
        for role in "train", "sample", "test", "reserve":
            for group, ids in zip(groups, stream.ids(key, tasks, role), strict=True):
                real = ids[ids != PADDING]
                assert len(set(real)) == len(real) == len(ids) or role == "train"
                assert set(stream.dataset.y[real]) == (group if len(ids) else set())
        assert set(stream.ids(key, tasks, "sample").ravel()) <= set(stream.pools.bound)


def test_the_pools_are_those_of_a_fixed_order_and_all_training_examples_train():
    stream = seeded()
    assert all(map(np.array_equal, stream.pools, seeded(class_order=None).pools))
    trained = stream.ids(jax.random.key(5), range(3), "train")
    assert sorted(trained[trained != PADDING]) == sorted(stream.pools.train)
    assert stream.identity["class_order"] == "seed"


def test_all_orders_are_equally_likely():
    stream = seeded(classes_per_task=2, tasks=1, incremental="domain")
    described = jax.vmap(lambda seed: stream.description(jax.random.key(seed), 0))(np.arange(1400))
    assert chisquare(np.sum(described["labels"], axis=0)).pvalue > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["current", "seen"])
def test_seeds_under_vmap_meet_their_own_orders_and_are_certified(digits, scope):
    stream = streams.classes(digits, incremental="class", class_order="seed", scope=scope)
    program = jaxcl.program(stream, learners.ranpac(models.linear(), width=200))
    runs = program.finish(jax.vmap(lambda seed: program(program.hyper, seed))(np.arange(2)))
    assert len({tuple(run.metrics["train_loss"][:1]) for run in runs}) == 2
    for run in runs:
        assert run.certificate.certified and run.final_certificate.certified
        assert run.average_loss < run.final_certificate.value < 0.2


def test_another_word_or_an_empty_class_is_refused():
    with pytest.raises(InputError, match="seed"):
        seeded(class_order="random")
    with pytest.raises(InputError, match="any class may fall"):
        seeded(UNEVEN.take(np.flatnonzero(UNEVEN.y != 3)))
