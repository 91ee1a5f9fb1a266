"""The scope `seen`: samples from all the tasks so far."""

import jax
import numpy as np
import pytest
from jaxcl.engine.audit import Audit
from scipy.stats import chisquare

import jaxcl
from jaxcl import InputError, learners, models, streams


@pytest.mark.parametrize("name", streams.STREAMS)
@pytest.mark.parametrize("tasks", [5, 12])
def test_samples_are_fresh_with_even_quotas_however_they_are_planned(digits, name, tasks):
    stream = streams.STREAMS[name](digits, tasks, scope="seen")
    plan = stream.plan(jax.random.key(0), 0, tasks)
    assert Audit(np.zeros(len(digits), bool)).after(plan, 0, stream.outline).reused == 0
    assert np.isin(plan.sample, stream.pools.bound).all()
    assert np.isin(plan.test, stream.pools.test).all()
    origins = np.take_along_axis(plan.extras.numbers, plan.extras.sample, 1)
    for number, row in enumerate(origins):
        assert np.ptp(np.bincount(row, minlength=number + 1)) <= 1
        assert row.max() <= number
    if name == "classes":
        np.testing.assert_array_equal(digits.y[plan.sample] // 2, origins % 5)
    part = stream.plan(jax.random.key(0), 3, 5)
    jax.tree.map(lambda whole, own: np.testing.assert_array_equal(whole[3:5], own), plan, part)
    with pytest.raises(InputError, match=f"at most {stream.sizes.sample} "):
        streams.STREAMS[name](digits, tasks, scope="seen", samples=stream.sizes.sample + 1)


def test_the_remainder_goes_to_every_task_alike(digits):
    stream = streams.classes(digits, scope="seen", samples=7, test=1, train=1)
    plans = (stream.plan(jax.random.key(seed), 4, 5) for seed in range(150))
    extra = sum(np.bincount(digits.y[plan.sample[0]] // 2) - 1 for plan in plans)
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
    plan_key = jaxcl.engine.compiled.Keys.of(run.key).plan
    plan = stream.plan(plan_key, 2, 3)
    own = streams.STREAMS[name](digits, 3, **options).plan(plan_key, 0, 3).extras
    origins, errors = plan.extras.numbers[0][plan.extras.sample[0]], 0
    for task in range(3):
        ids = plan.sample[0][origins == task]
        description = jax.tree.map(lambda leaf, task=task: leaf[task], own)
        x, y = stream.transform(description, digits.x[ids], digits.y[ids])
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
