"""The scope `seen`: samples from all the tasks so far."""

import jax
import numpy as np
import pytest
from scipy.stats import chisquare

import jaxcl
from jaxcl import InputError, learners, models, streams
from tests.drawing import KEY, are_fresh, description, key_of, planned


def origins_of(stream, key, tasks):
    """The task of each bound example."""
    return jax.lax.map(
        lambda task: stream.draw(key, task, "sample", stream.arrays()).info.number, np.array(tasks)
    )


@pytest.mark.parametrize("name", [name for name in streams.STREAMS if name != "blurry"])
@pytest.mark.parametrize("tasks", [5, 12])
def test_samples_are_fresh_with_even_quotas(digits, name, tasks):
    stream = streams.STREAMS[name](digits, tasks, scope="seen")
    plan = planned(stream)
    assert are_fresh(plan.train, plan.sample)
    assert np.isin(plan.sample, stream.pools.bound).all()
    assert np.isin(plan.test, stream.pools.test).all()
    origins = np.asarray(origins_of(stream, KEY, range(tasks)))
    for number, row in enumerate(origins):
        assert np.ptp(np.bincount(row, minlength=number + 1)) <= 1
        assert row.max() <= number
    if name == "classes":
        np.testing.assert_array_equal(digits.y[plan.sample] // 2, origins % 5)
    with pytest.raises(InputError, match=f"at most {stream.sizes.sample} "):
        streams.STREAMS[name](digits, tasks, scope="seen", samples=stream.sizes.sample + 1)


def test_the_remainder_goes_to_every_task_alike(digits):
    stream = streams.classes(digits, scope="seen", samples=7, test=1, train=1)
    samples = (stream.ids(jax.random.key(seed), [4], "sample")[0] for seed in range(150))
    extra = sum(np.bincount(digits.y[ids] // 2) - 1 for ids in samples)
    assert chisquare(extra).pvalue > 0.01


@pytest.mark.parametrize(
    ("name", "options", "heads"),
    [
        ("classes", {"incremental": "class"}, "shared"),
        pytest.param("classes", {"incremental": "task"}, "shared", marks=pytest.mark.slow),
        pytest.param("split", {}, "task", marks=pytest.mark.slow),
        pytest.param("permuted", {}, "task", marks=pytest.mark.slow),
    ],
)
def test_each_example_is_scored_as_its_own_task_meets_it(digits, name, options, heads, tmp_path):
    stream = streams.STREAMS[name](digits, 3, scope="seen", **options)
    learner = learners.sgd(models.mlp([16], heads=heads), learning_rate=0.02, epochs=5)
    (run,) = jaxcl.resumable_sweep(tmp_path / "run", stream, learner, 1)
    sample = stream.ids(key_of(run), [2], "sample")[0]
    origins, errors = np.asarray(origins_of(stream, key_of(run), [2])[0]), 0
    for task in range(3):
        ids, own = sample[origins == task], description(stream, task, key_of(run))
        x, y = stream.transform(own, digits.x[ids], digits.y[ids])
        errors += (run.predict(x, task + 1).argmax(1) != y).sum()
    assert run.metrics["empirical_risk"][2] == pytest.approx(errors / stream.sizes.sample)
    assert run.metrics["test_risk"][2] == pytest.approx(run.average_loss, abs=0.08)

    stored = jaxcl.certify(jaxcl.read_ledger(tmp_path / "run" / "ledger-seed0.csv"))
    assert stored == run.certificate
    assert "error on all tasks so far" in str(stored)
    saved = jaxcl.load_model(tmp_path / "run", "certified", learner=learner)
    np.testing.assert_allclose(saved.outputs(x), run.predict(x), rtol=1e-4, atol=1e-5)
    if options.get("incremental") == "class":
        assert run.metrics["test_risk"][2] > 0.5


@pytest.mark.parametrize(("make", "is_blind"), [(streams.classes, True), (streams.split, False)])
def test_a_stream_that_adds_classes_says_that_it_misses_forgetting(digits, make, is_blind):
    provenance = jaxcl.bounds.Provenance(scope=make(digits, 2).outline.scope)
    certificate = jaxcl.certify(jaxcl.Ledger(10, [0.1], provenance=provenance))
    assert ("does not see forgetting" in str(certificate)) == is_blind


def test_it_needs_holdout_and_a_fixed_predictor(digits):
    for options in ({"protocol": "self"}, {"train": 0}):
        with pytest.raises(InputError, match="under holdout"):
            streams.split(digits, 2, scope="seen", **options)
    stream = streams.split(digits, 2, scope="seen")
    with pytest.raises(InputError, match="fixed predictor"):
        jaxcl.run(stream, learners.sgd(models.linear()), predictor="drawn")
