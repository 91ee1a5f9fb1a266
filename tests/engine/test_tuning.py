import jax
import numpy as np
import optax
import pytest

import jaxcl
from jaxcl import InputError, learners, models, streams
from jaxcl.data.history import SeenExamples
from jaxcl.engine.running import plan_sweep
from tests.drawing import planned

X = np.random.default_rng(0).normal(size=(2100, 4))
Y = X.argmax(1)
DATA = jaxcl.data.from_arrays(X, Y)
STREAM = streams.classes(DATA, train=64, test=8)
LEARNER = learners.sgd(models.linear(), learning_rate=0.01, batch_size=32)


def fails_premise_2(stream, learner):
    return 2 in plan_sweep(stream, learner, 1)[0].failed_premises


@pytest.mark.parametrize("factory", [streams.split, streams.permuted, streams.classes])
@pytest.mark.parametrize("roles", [{}, {"protocol": "self", "tuning_pool": 700}])
def test_a_tuning_stream_keeps_out_of_every_certified_pool(factory, roles):
    stream = factory(DATA, 4, samples=30, reserve_pool=100, **roles)
    tuning = stream.for_tuning()
    certified = np.concatenate(stream.pools[1:])
    plan = planned(tuning)
    assert plan.sample.shape == (4, 30)
    assert not np.isin(np.concatenate([ids.ravel() for ids in plan[:3]]), certified).any()
    assert len(np.unique(plan.sample)) == plan.sample.size


def test_the_audit_finds_tuning_examples_under_other_pools_orders_and_forms():
    tuned = LEARNER._replace(tuned_on=(SeenExamples.of(DATA, STREAM.pools.train),))
    longer = np.concatenate([X, X[:700] + 9]), np.concatenate([Y, Y[:700]])
    for dataset, roles, overlaps in [
        (DATA, {}, False),
        (DATA, {"protocol": "self", "tuning_pool": len(STREAM.pools.train)}, False),
        (jaxcl.data.from_arrays(X + 9, Y[::-1]), {}, False),
        (DATA, {"protocol": "self"}, True),
        (DATA, {"bound_pool": 301}, True),
        (DATA, {"reserve_pool": 4}, True),
        (jaxcl.data.from_arrays(X[::-1], Y[::-1]), {}, True),
        (jaxcl.data.from_arrays(2 * X, Y), {"protocol": "self"}, True),
        (jaxcl.data.from_arrays(*longer, allow_repeats=True), {}, True),
    ]:
        assert fails_premise_2(streams.split(dataset, 2, **roles), tuned) == overlaps, roles


@pytest.mark.slow
def test_tuning_lowers_a_valid_certificate_and_the_result_can_be_stored(tmp_path, capsys):
    weights = jaxcl.program(STREAM, LEARNER).initial_weights()
    rates = jax.tree.map(lambda _: 0.01, weights)
    learner = learners.sgd(
        models.linear(), learning_rate=rates, initial_weights=weights, trained_on="nothing"
    )
    tuned = jaxcl.tune(STREAM, learner, optax.adam(0.3), steps=30)
    assert "step 28 of 30" in capsys.readouterr().err
    assert min(jax.tree.leaves(tuned.hyper["learning_rate"])) > 0
    before = jaxcl.run(STREAM, learner).certificate
    jaxcl.resumable_sweep(tmp_path / "run", STREAM, tuned, 1)
    after = jaxcl.certify(jaxcl.read_folder(tmp_path / "run").results[0].ledger)
    assert after.certified and after.value < before.value / 2
    assert jaxcl.load_model(tmp_path / "run", learner=tuned).outputs(X[:2]).shape == (2, 4)
    with pytest.raises(InputError, match="another"):
        jaxcl.resumable_sweep(tmp_path / "run", STREAM, learner, 1)
    assert fails_premise_2(streams.classes(DATA, protocol="self"), tuned)


@pytest.mark.parametrize(
    ("stream", "options", "message"),
    [
        (streams.split(DATA, 2, protocol="self"), {}, "tuning_pool="),
        (streams.split(DATA, 2, protocol="self", tuning_pool=9), {}, "larger pool to tune on"),
        (STREAM, {"names": ["weight_decay"]}, "starts at 0"),
        (STREAM, {"names": ["learning_rat"]}, "Did you mean"),
    ],
)
def test_refusals(stream, options, message):
    with pytest.raises(InputError, match=message):
        jaxcl.tune(stream, LEARNER, **options)
